// A table of things that can be managed. A long one gets a search box and pages.

import { useState, type ReactNode } from "react";

import { count } from "../format";
import { Empty } from "./States";

const PAGE_ITEMS = 50;

export type ListColumn<T> = [title: string, cell: (item: T) => ReactNode, kind?: "number" | "actions"];

interface Props<T> {
  label: string;
  items: T[];
  /** Unique. */
  keyOf: (item: T) => string;
  /** What the search looks in, if not the key. */
  textOf?: (item: T) => string;
  columns: ListColumn<T>[];
  empty: string;
}

export function List<T>({ label, items, keyOf, textOf = keyOf, columns, empty }: Props<T>): ReactNode {
  const [search, setSearch] = useState("");
  const [shown, setShown] = useState(PAGE_ITEMS);
  if (items.length === 0)
    return (
      <div className="list">
        <Empty title={empty} />
      </div>
    );
  const found = items.filter((item) => textOf(item).toLowerCase().includes(search.toLowerCase()));
  return (
    <div className="stack">
      {(items.length > PAGE_ITEMS || search) && (
        <input
          type="search"
          aria-label={`Search ${label}`}
          placeholder="Search"
          onChange={(event) => setSearch(event.target.value)}
        />
      )}
      <div className="list" role="group" aria-label={label} tabIndex={0}>
        <table>
          <thead>
            <tr>
              {columns.map(([title, , kind]) => (
                <th key={title} className={kind}>
                  <span className={kind === "actions" ? "unseen" : undefined}>{title}</span>
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {found.slice(0, shown).map((item) => (
              <tr key={keyOf(item)}>
                {columns.map(([title, cell, kind]) => (
                  <td key={title} className={kind} data-title={title}>
                    {cell(item)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
        {found.length === 0 && <Empty title="Nothing matches" />}
      </div>
      {found.length > shown && (
        <button onClick={() => setShown(shown + 4 * PAGE_ITEMS)}>Show more ({count(found.length - shown)} left)</button>
      )}
    </div>
  );
}
