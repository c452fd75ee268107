// The statements that take the most time, from `pg_stat_statements`.

import { useState, type ReactNode } from "react";

import { identifier, query, useQuery, type Row, type Target } from "../api/sql";
import { useAction } from "../components/Form";
import { List, type ListColumn } from "../components/List";
import { DatabasePage } from "../components/Page";
import { Await, Empty, ErrorNote } from "../components/States";
import { Tabs } from "../components/Tabs";
import { count, duration } from "../format";
import { usePlace } from "../place";

const ORDERS = {
  "Total time": "total_exec_time",
  "Mean time": "mean_exec_time",
  Slowest: "max_exec_time",
  Calls: "calls",
};
type Order = keyof typeof ORDERS;

const FIND_SCHEMA = `SELECT n.nspname FROM pg_catalog.pg_extension e
JOIN pg_catalog.pg_namespace n ON n.oid = e.extnamespace WHERE e.extname = 'pg_stat_statements'`;

const spent = (at: number) => (row: Row) => duration(Number(row[at]) / 1000);
const COLUMNS: ListColumn<Row>[] = [
  [
    "Statement",
    (row) => (
      <code className="statement" tabIndex={0}>
        {row[1]}
      </code>
    ),
  ],
  ["Calls", (row) => count(Number(row[2])), "number"],
  ["Total", spent(3), "number"],
  ["Mean", spent(4), "number"],
  ["Slowest", spent(5), "number"],
  ["Rows", (row) => count(Number(row[6])), "number"],
];

export function SlowQueries(): ReactNode {
  return (
    <DatabasePage
      title="Slow queries"
      about="Since the server started. Statements that differ only in their constants count as one."
    >
      {(target) => <Tracked key={target.database} target={target} />}
    </DatabasePage>
  );
}

function Tracked({ target }: { target: Target }): ReactNode {
  const [{ mayWrite }, extension] = [usePlace(), useQuery(target, { sql: FIND_SCHEMA })];
  const enable = useAction(async () => {
    await query(target, { sql: "CREATE EXTENSION IF NOT EXISTS pg_stat_statements" });
    await extension.mutate();
  });
  if (!mayWrite) return <Empty title="Only owners and developers can see other people's statements" />;
  return (
    <Await loaded={extension}>
      {({ rows }) =>
        rows[0]?.[0] ? (
          <Statements target={target} schema={identifier(rows[0][0])} />
        ) : (
          <Empty title="Statements are not tracked in this database">
            <p>
              Tracking needs the extension <code>pg_stat_statements</code>.
            </p>
            <ErrorNote error={enable.error} />
            <button className="primary" aria-busy={enable.isBusy} onClick={() => enable.run()}>
              Start tracking
            </button>
          </Empty>
        )
      }
    </Await>
  );
}

function Statements({ target, schema }: { target: Target; schema: string }): ReactNode {
  const [order, setOrder] = useState<Order>("Total time");
  const statements = useQuery(target, {
    sql: `SELECT concat_ws(' ', userid, queryid), query, calls, total_exec_time, mean_exec_time, max_exec_time, rows
FROM ${schema}.pg_stat_statements
WHERE dbid = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())
ORDER BY ${ORDERS[order]} DESC LIMIT 50`,
  });
  return (
    <>
      <div className="spread">
        <Tabs label="Order" tabs={Object.keys(ORDERS) as Order[]} chosen={order} onChoose={setOrder} />
        <button onClick={() => statements.mutate()}>Reload</button>
      </div>
      <Await loaded={statements}>
        {({ rows }) => (
          <List
            label="Statements"
            items={rows}
            keyOf={(row) => row[0] ?? ""}
            columns={COLUMNS}
            empty="No statement has run yet"
          />
        )}
      </Await>
    </>
  );
}
