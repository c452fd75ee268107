// SQL over the HTTP API. Every value comes as PostgreSQL's text, so none is rounded on the way.

import useSWR from "swr";

import { ApiError, call, path, send, unreachable, watched, type Loaded, type Problem } from "./client";

/** What a page keeps of one run's results. */
export const MAX_ROWS = 500_000;
const MAX_CHARACTERS = 200_000_000;

export interface Target {
  tenant: string;
  database: string;
}

export interface Column {
  name: string;
  type: string;
}

export type Row = (string | null)[];

export interface Result {
  columns: Column[];
  rows: Row[];
  /** Both are absent until the last row has come. */
  row_count?: number;
  command?: string;
}

export interface Statement {
  sql: string;
  params?: Row;
}

export interface Transcript {
  results: Result[];
  notices: string[];
  /** Rows past the limit were read and thrown away, so that the script still ran to its end. */
  isCut: boolean;
}

type Line = Row | { columns: Column[] } | { command: string } | { notice: string } | { error: Problem };

export const identifier = (name: string): string => `"${name.replaceAll('"', '""')}"`;

export const isNumeric = ({ type }: Column): boolean =>
  /^(smallint|integer|bigint|real|double precision|numeric(\(.*\))?)$/.test(type);

const route = ({ tenant }: Target): string => path`/v1/tenants/${tenant}/query`;

export function query(target: Target, statement: Statement): Promise<Result> {
  return call("POST", route(target), { ...statement, database: target.database, as_text: true });
}

export async function readOnly(target: Target, statement: Statement, signal?: AbortSignal): Promise<Result> {
  const body = { statements: [statement], read_only: true, database: target.database, as_text: true };
  return (await call<{ results: [Result] }>("POST", route(target), body, { signal })).results[0];
}

/** It is not run again unasked, as that would keep the database awake. */
export function useQuery(target: Target, statement: Statement | null): Loaded<Result> {
  const key = statement && ([target, statement] as const);
  const options = { revalidateOnFocus: false, revalidateOnReconnect: false };
  return watched(useSWR<Result, Error, typeof key>(key, (asked) => readOnly(...asked), options));
}

/** Fills `transcript` as the answer arrives. To abort is to cancel the statement that is running. */
export async function runScript(
  target: Target,
  script: string,
  transcript: Transcript,
  signal?: AbortSignal,
): Promise<void> {
  const response = await send("POST", route(target), { script, database: target.database, as_text: true }, { signal });
  let [rows, characters] = [0, 0];
  for await (const texts of lines(response, signal)) {
    for (const text of texts) {
      const [line, last] = [JSON.parse(text) as Line, transcript.results.at(-1)];
      if (Array.isArray(line)) {
        transcript.isCut ||= ++rows > MAX_ROWS || (characters += text.length) > MAX_CHARACTERS;
        if (!transcript.isCut) last?.rows.push(line);
      } else if ("error" in line) throw new ApiError(line.error);
      else if ("notice" in line) transcript.notices.push(line.notice);
      else if ("columns" in line) transcript.results.push({ ...line, rows: [] });
      else Object.assign(last ?? {}, line);
    }
  }
}

async function* lines(response: Response, signal?: AbortSignal): AsyncGenerator<string[]> {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (reader) {
    const { done, value } = await reader.read().catch((error: unknown) => {
      throw signal?.aborted ? error : unreachable();
    });
    if (done) return;
    const whole = value.split("\n");
    whole[0] = rest + whole[0];
    rest = whole.pop() ?? "";
    yield whole;
  }
}
