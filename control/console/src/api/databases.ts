// A tenant's databases with their present sizes.

import { useGet, useList, type Loaded } from "./client";
import type { Database, Metrics } from "./types";

const REFRESH_MS = 5000;

/** The size in the list trails commits, so for a database that is awake it comes from the node that serves it. */
export function useDatabases(api: string): Loaded<Database[]> {
  const { data, error, mutate } = useList<Database>(`${api}/databases`, REFRESH_MS);
  const awake = useGet<Metrics>(`${api}/metrics`, REFRESH_MS).data?.databases;
  const sizes = new Map(awake?.map(({ name, size_bytes }) => [name, size_bytes]));
  return {
    data: data?.map((each) => ({ ...each, size_bytes: sizes.get(each.name) ?? each.size_bytes })),
    error,
    mutate,
  };
}
