// What a user has run and what they are typing. Both stay in this browser, until they sign out.

import type { User } from "../../api/types";

const PREFIX = "tarn.sql.";
const MAX_ENTRIES = 100;
const MAX_CHARACTERS = 10_000;

export interface Entry {
  sql: string;
  database: string;
  time: number;
}

const keyOf = (what: string, user: User, tenant: string): string => `${PREFIX}${what}.${user.id}.${tenant}`;
const mayHoldSecret = (sql: string): boolean => /\bpassword\b/i.test(sql);

function store(storage: Storage, key: string, value: string): void {
  try {
    storage.setItem(key, value);
  } catch {
    // A full store must not stop a statement.
    storage.removeItem(key);
  }
}

export function readHistory(user: User, tenant: string): Entry[] {
  return JSON.parse(localStorage.getItem(keyOf("history", user, tenant)) ?? "[]") as Entry[];
}

export function remember(user: User, tenant: string, database: string, sql: string): void {
  if (sql.length > MAX_CHARACTERS || mayHoldSecret(sql)) return;
  const others = readHistory(user, tenant).filter((entry) => entry.sql !== sql);
  const entries = [{ sql, database, time: Date.now() }, ...others].slice(0, MAX_ENTRIES);
  store(localStorage, keyOf("history", user, tenant), JSON.stringify(entries));
}

export const readDraft = (user: User, tenant: string): string =>
  sessionStorage.getItem(keyOf("draft", user, tenant)) ?? "";

export function saveDraft(user: User, tenant: string, sql: string): void {
  store(sessionStorage, keyOf("draft", user, tenant), sql);
}

export function forgetHistory(): void {
  sessionStorage.clear();
  Object.keys(localStorage)
    .filter((key) => key.startsWith(PREFIX))
    .forEach((key) => localStorage.removeItem(key));
}
