// The statements behind the table browser. Names are quoted, and values are always parameters.

import type { Table } from "../../api/schema";
import { identifier, type Row, type Statement } from "../../api/sql";
import type { Order } from "../../components/Grid";

export const PAGE_ROWS = 200;
export const OPERATORS = ["=", "<>", "<", "<=", ">", ">=", "contains", "is null", "is not null"] as const;

export interface Filter {
  column: string;
  operator: (typeof OPERATORS)[number];
  value: string;
}

/** By column. */
export type Changes = [name: string, value: string | null][];

export const needsValue = ({ operator }: Pick<Filter, "operator">): boolean => !operator.startsWith("is");

const bind = (params: Row, value: string | null): string => `$${params.push(value)}`;
const where = (conditions: string[]): string => (conditions.length > 0 ? ` WHERE ${conditions.join(" AND ")}` : "");

/** One row more than a page, which tells whether there is another. */
export function select(table: Table, filters: Filter[], order: Order | undefined, page: number): Statement {
  const params: Row = [];
  const conditions = filters.map((filter) => {
    const column = identifier(filter.column);
    if (filter.operator === "contains")
      return `strpos(lower(${column}::text), lower(${bind(params, filter.value)})) > 0`;
    return `${column} ${filter.operator} ${needsValue(filter) ? bind(params, filter.value) : ""}`;
  });
  const keys = table.columns.filter(({ isKey }) => isKey).map(({ name }) => identifier(name));
  const sorts = order ? [identifier(order.column) + (order.isDescending ? " DESC" : ""), ...keys] : keys;
  const columns = table.columns.map(({ name }) => identifier(name)).join(", ");
  const sorting = sorts.length > 0 ? ` ORDER BY ${sorts.join(", ")}` : "";
  const window = ` LIMIT ${PAGE_ROWS + 1} OFFSET ${page * PAGE_ROWS}`;
  return { sql: `SELECT ${columns} FROM ${table.quoted}${where(conditions)}${sorting}${window}`, params };
}

function byKey(table: Table, row: Row, params: Row): string[] {
  const keys = table.columns.flatMap(({ name, isKey }, at) =>
    isKey ? [`${identifier(name)} = ${bind(params, row[at] ?? null)}`] : [],
  );
  if (keys.length === 0) throw new Error("The table has no primary key.");
  return keys;
}

export function insert(table: Table, changes: Changes): Statement {
  const params: Row = [];
  const [names, values] = [changes.map(([name]) => identifier(name)), changes.map(([, value]) => bind(params, value))];
  const rest = changes.length > 0 ? `(${names.join(", ")}) VALUES (${values.join(", ")})` : "DEFAULT VALUES";
  return { sql: `INSERT INTO ${table.quoted} ${rest}`, params };
}

/** It matches no row if someone else has changed one of the same columns since they were read. */
export function update(table: Table, row: Row, changes: Changes): Statement {
  const params: Row = [];
  const sets = changes.map(([name, value]) => `${identifier(name)} = ${bind(params, value)}`);
  const unchanged = changes.map(([name]) => {
    const before = row[table.columns.findIndex((column) => column.name === name)] ?? null;
    // Unlike a cast, `format` gives the text that was shown, and every type has it.
    return before === null
      ? `num_nulls(${identifier(name)}) = 1`
      : `format('%s', ${identifier(name)}) = ${bind(params, before)}`;
  });
  return {
    sql: `UPDATE ${table.quoted} SET ${sets.join(", ")}${where([...byKey(table, row, params), ...unchanged])}`,
    params,
  };
}

export function remove(table: Table, row: Row): Statement {
  const params: Row = [];
  return { sql: `DELETE FROM ${table.quoted}${where(byKey(table, row, params))}`, params };
}
