// Requests to the HTTP API, and hooks that keep their answers.

import useSWR, { mutate, type SWRResponse } from "swr";

import type { Page, Session } from "./types";

export interface Problem {
  code: string;
  message: string;
  hint?: string | null;
  detail?: string;
  /** The character of the SQL text at fault, from 1. */
  position?: number;
}

export class ApiError extends Error {
  constructor(
    readonly problem: Problem,
    readonly status = 0,
  ) {
    super(problem.message);
  }
}

export type Loaded<T> = Pick<SWRResponse<T, Error>, "data" | "error" | "mutate">;

export const SESSION = "/v1/session";
let csrfToken = "";

/** A path whose variable parts are escaped. */
export function path(fixed: TemplateStringsArray, ...names: string[]): string {
  return String.raw(fixed, ...names.map(encodeURIComponent));
}

export const csrfHeader = (): Record<string, string> => ({ "X-Tarn-CSRF": csrfToken });

export function unreachable(): ApiError {
  const hint = "If you were changing something, check whether it happened.";
  return new ApiError({ code: "network", message: "lost contact with the server", hint });
}

export function refusal(status: number, body: string): ApiError {
  try {
    return new ApiError((JSON.parse(body) as { error: Problem }).error, status);
  } catch {
    return new ApiError({ code: "unknown", message: `the server answered with status ${status}` }, status);
  }
}

/** A refusal is thrown. */
export async function send(method: string, url: string, body?: unknown, more: RequestInit = {}): Promise<Response> {
  const init = { method, headers: csrfHeader(), body: JSON.stringify(body), ...more };
  const response = await fetch(url, init).catch((error: unknown) => {
    throw more.signal?.aborted ? error : unreachable();
  });
  if (response.ok) return response;
  if (response.status === 401 && url !== SESSION) void mutate(SESSION);
  throw refusal(response.status, await response.text());
}

export async function call<T>(method: string, url: string, body?: unknown, more?: RequestInit): Promise<T> {
  const response = await send(method, url, body, more);
  return (response.status === 204 ? undefined : await response.json()) as T;
}

/** Makes a change, and reloads all that is on show. */
export async function change<T>(method: string, url: string, body?: unknown): Promise<T> {
  const answer = await call<T>(method, url, body);
  await mutate((key) => typeof key === "string");
  return answer;
}

/** SWR renders again only for the fields that have been read, which a page may do after the answer has come. */
export function watched<T>({ data, error, mutate }: Loaded<T>): Loaded<T> {
  return { data, error, mutate };
}

export function useGet<T>(url: string | null, refreshInterval = 0): Loaded<T> {
  return watched(useSWR<T, Error>(url, (key: string) => call<T>("GET", key), { refreshInterval }));
}

/** Every page of a list. */
export function useList<T>(url: string | null, refreshInterval = 0): Loaded<T[]> {
  const load = async (key: string): Promise<T[]> => {
    let page = await call<Page<T>>("GET", `${key}?limit=1000`);
    const items = page.items;
    while (page.next !== null) {
      page = await call<Page<T>>("GET", key + path`?limit=1000&after=${page.next}`);
      items.push(...page.items);
    }
    return items;
  };
  return watched(useSWR<T[], Error>(url, load, { refreshInterval }));
}

/** Null if nobody is signed in. */
export function useSession(): Loaded<Session | null> {
  return useSWR<Session | null, Error>(SESSION, async () => {
    const session = await call<Session>("GET", SESSION).catch((error: unknown) => {
      if (error instanceof ApiError && error.status === 401) return null;
      throw error;
    });
    csrfToken = session?.csrf_token ?? "";
    return session;
  });
}
