// A database's tables and columns, from `pg_catalog`.

import { useMemo } from "react";

import type { Loaded } from "./client";
import { identifier, useQuery, type Result, type Target } from "./sql";

export interface TableColumn {
  name: string;
  type: string;
  isKey: boolean;
  isNullable: boolean;
  hasDefault: boolean;
  isGenerated: boolean;
}

export interface Table {
  schema: string;
  name: string;
  /** As SQL names it. */
  quoted: string;
  isView: boolean;
  columns: TableColumn[];
}

const sql = `
SELECT n.nspname, c.relname, c.relkind IN ('v', 'm'), a.attname, pg_catalog.format_type(a.atttypid, a.atttypmod),
       a.attnum = ANY (k.conkey), a.attnotnull, a.atthasdef OR a.attidentity <> '',
       a.attgenerated <> '' OR a.attidentity = 'a'
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
LEFT JOIN pg_catalog.pg_constraint k ON k.conrelid = c.oid AND k.contype = 'p'
WHERE c.relkind IN ('r', 'p', 'v', 'm') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
ORDER BY c.relkind IN ('v', 'm'), n.nspname, c.relname, a.attnum`;

function tablesOf({ rows }: Result): Table[] {
  const tables = new Map<string, Table>();
  for (const [schema, name, isView, column, type, isKey, isRequired, hasDefault, isGenerated] of rows) {
    const quoted = `${identifier(schema ?? "")}.${identifier(name ?? "")}`;
    const table = tables.get(quoted) ?? {
      schema: schema ?? "",
      name: name ?? "",
      quoted,
      isView: isView === "t",
      columns: [],
    };
    tables.set(quoted, table);
    table.columns.push({
      name: column ?? "",
      type: type ?? "",
      isKey: isKey === "t",
      isNullable: isRequired !== "t",
      hasDefault: hasDefault === "t",
      isGenerated: isGenerated === "t",
    });
  }
  return [...tables.values()];
}

export function useTables(target: Target): Omit<Loaded<Table[]>, "mutate"> & { mutate: () => Promise<unknown> } {
  const { data, error, mutate } = useQuery(target, { sql });
  return { data: useMemo(() => data && tablesOf(data), [data]), error, mutate };
}
