// One table's rows, a page at a time.

import { ChevronLeft, ChevronRight, RefreshCw, X } from "lucide-react";
import { useMemo, useState, type ReactNode } from "react";

import type { Table } from "../../api/schema";
import { useQuery, type Row, type Target } from "../../api/sql";
import { Choice, Field, FormButton, type Values } from "../../components/Form";
import { Grid, type Order } from "../../components/Grid";
import { Await, Empty } from "../../components/States";
import { count } from "../../format";
import { usePlace } from "../../place";
import { RowEditor } from "./RowEditor";
import { needsValue, OPERATORS, PAGE_ROWS, select, type Filter } from "./statements";

interface View {
  filters: Filter[];
  order?: Order;
  page: number;
}

export function Browser({ target, table }: { target: Target; table: Table }): ReactNode {
  const { mayWrite } = usePlace();
  const [{ filters, order, page }, setView] = useState<View>({ filters: [], page: 0 });
  const [edited, setEdited] = useState<Row | "new">();
  const loaded = useQuery(target, select(table, filters, order, page));
  const { data } = loaded;
  const shown = useMemo(() => data && { ...data, rows: data.rows.slice(0, PAGE_ROWS) }, [data]);
  const mayInsert = mayWrite && !table.isView;
  const mayEdit = mayInsert && table.columns.some(({ isKey }) => isKey);

  const filter = (all: Filter[]): void => setView({ filters: all, order, page: 0 });
  const addFilter = async (value: Values): Promise<void> =>
    filter([
      ...filters,
      { column: value("column"), operator: value("operator") as Filter["operator"], value: value("value") },
    ]);
  const sort = (column: string): void => {
    const isSame = order?.column === column;
    setView({ filters, order: isSame && order.isDescending ? undefined : { column, isDescending: isSame }, page: 0 });
  };
  const first = page * PAGE_ROWS;
  return (
    <div className="stack">
      <div className="spread">
        <div className="row">
          <FormButton label="Filter" submit="Apply" onSubmit={addFilter}>
            <Choice label="Column" name="column" options={table.columns.map(({ name }) => name)} />
            <Choice label="Test" name="operator" options={[...OPERATORS]} />
            <Field label="Value" name="value" />
          </FormButton>
          {filters.map((each, at) => (
            <button
              key={at}
              className="chip"
              title="Remove this filter"
              onClick={() => filter(filters.toSpliced(at, 1))}
            >
              <span>
                {each.column} {each.operator} {needsValue(each) && each.value}
              </span>{" "}
              <X />
            </button>
          ))}
        </div>
        <div className="row">
          <button aria-label="Reload" title="Reload" onClick={() => loaded.mutate()}>
            <RefreshCw />
          </button>
          {mayInsert && (
            <button className="primary" onClick={() => setEdited("new")}>
              Insert row
            </button>
          )}
        </div>
      </div>
      <Await loaded={{ ...loaded, data: shown }}>
        {(result) =>
          result.rows.length === 0 ? (
            <Empty title={filters.length > 0 ? "No row matches" : "No rows"} />
          ) : (
            <Grid
              result={result}
              order={order}
              onSort={sort}
              onOpen={mayEdit ? (at) => setEdited(result.rows[at]) : undefined}
            />
          )
        }
      </Await>
      <div className="spread">
        <small>
          {mayEdit
            ? "Press Enter on a row, or double-click it, to edit it."
            : mayInsert && "Rows can be edited here only in a table with a primary key."}
        </small>
        <div className="row">
          {shown && shown.rows.length > 0 && (
            <small>
              Rows {count(first + 1)} to {count(first + shown.rows.length)}
            </small>
          )}
          <button
            aria-label="Previous page"
            disabled={page === 0}
            onClick={() => setView({ filters, order, page: page - 1 })}
          >
            <ChevronLeft />
          </button>
          <button
            aria-label="Next page"
            disabled={(data?.rows.length ?? 0) <= PAGE_ROWS}
            onClick={() => setView({ filters, order, page: page + 1 })}
          >
            <ChevronRight />
          </button>
        </div>
      </div>
      {edited && (
        <RowEditor
          target={target}
          table={table}
          row={edited === "new" ? undefined : edited}
          onSaved={() => loaded.mutate()}
          onClose={() => setEdited(undefined)}
        />
      )}
    </div>
  );
}
