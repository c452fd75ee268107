// A database's change streams, webhooks and jobs.

import type { ReactNode } from "react";

import { identifier, query, useQuery, type Row, type Statement, type Target } from "../api/sql";
import { useAction } from "../components/Form";
import { List, type ListColumn } from "../components/List";
import { Card, DatabasePage } from "../components/Page";
import { Await, Empty, ErrorNote } from "../components/States";
import { count, time } from "../format";
import { usePlace } from "../place";

const STATE = `SELECT EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname = 'tarn'),
  EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname = 'pg_cron'), current_setting('tarn.background')`;
const STREAMS = (consumers: string): string => `SELECT c.oid::regclass, ${consumers} FROM pg_catalog.pg_class c
WHERE relreplident = 'f' AND relkind IN ('r', 'p') ORDER BY relname`;
const CONSUMERS = "(SELECT string_agg(name, ', ' ORDER BY name) FROM tarn.consumer WHERE source = c.oid)";
const WEBHOOKS = `SELECT name, source, url, paused, delivered, (SELECT count(*) FROM tarn.dead_letter WHERE webhook = name), error
FROM tarn.webhook ORDER BY name`;
const JOBS = `SELECT jobid, coalesce(jobname, jobid::text), schedule, command, active, to_json(start_time) #>> '{}', status, return_message
FROM cron.job j LEFT JOIN LATERAL (
  SELECT start_time, status, return_message FROM cron.job_run_details WHERE jobid = j.jobid ORDER BY runid DESC LIMIT 1
) last ON true ORDER BY jobid`;

type Act = (label: string, statement: Statement) => ReactNode;

const streamColumns = (): ListColumn<Row>[] => [
  ["Table", (row) => row[0]],
  ["Consumers", (row) => row[1] ?? "None"],
];

const webhookColumns = (act: Act): ListColumn<Row>[] => [
  ["Name", (row) => row[0]],
  ["Table", (row) => row[1]],
  ["URL", (row) => row[2]],
  ["State", (row) => [row[3] === "t" && "Paused", row[6]].filter(Boolean).join(": ") || "Delivering"],
  ["Delivered", (row) => count(Number(row[4])), "number"],
  ["Dead letters", (row) => count(Number(row[5])), "number"],
  [
    "Actions",
    ([name = null, , , paused = null, , letters]) => (
      <>
        {letters !== "0" && act("Replay", { sql: "SELECT tarn.replay($1)", params: [name] })}
        {act(paused === "t" ? "Resume" : "Pause", {
          sql: "UPDATE tarn.webhook SET paused = NOT $2 WHERE name = $1",
          params: [name, paused],
        })}
      </>
    ),
    "actions",
  ],
];

const jobColumns = (act: Act): ListColumn<Row>[] => [
  ["Name", (row) => row[1]],
  ["Schedule", (row) => row[2]],
  [
    "Command",
    (row) => (
      <code className="statement" tabIndex={0}>
        {row[3]}
      </code>
    ),
  ],
  ["Last run", (row) => (row[5] ? time(row[5]) : "Never")],
  ["Outcome", (row) => [row[6], row[7]].filter(Boolean).join(": ")],
  [
    "Actions",
    ([id = null, , , , active = null]) =>
      act(active === "t" ? "Pause" : "Resume", {
        sql: "SELECT cron.alter_job($1, active => NOT $2)",
        params: [id, active],
      }),
    "actions",
  ],
];

export function Events(): ReactNode {
  const { mayWrite } = usePlace();
  return (
    <DatabasePage title="Events" about="What follows this database's changes, and what it runs on a schedule.">
      {(target) =>
        mayWrite ? (
          <Agenda key={target.database} target={target} />
        ) : (
          <Empty title="Only owners and developers can see webhooks and jobs" />
        )
      }
    </DatabasePage>
  );
}

function Agenda({ target }: { target: Target }): ReactNode {
  const state = useQuery(target, { sql: STATE });
  const start = useAction(async () => {
    await query(target, { sql: `ALTER DATABASE ${identifier(target.database)} SET tarn.background = on` });
    await state.mutate();
  });
  return (
    <Await loaded={state}>
      {({ rows }) => {
        const [hasOwn, hasCron] = [rows[0]?.[0] === "t", rows[0]?.[1] === "t"];
        return (
          <>
            <ErrorNote error={start.error} />
            {(hasOwn || hasCron) && rows[0]?.[2] === "off" && (
              <div className="note spread">
                Webhooks and jobs do not run in this database.
                <button aria-busy={start.isBusy} onClick={() => start.run()}>
                  Let them run
                </button>
              </div>
            )}
            <Part title="Streams" target={target} sql={STREAMS(hasOwn ? CONSUMERS : "NULL")} columns={streamColumns} />
            <Part title="Webhooks" target={target} sql={hasOwn ? WEBHOOKS : null} columns={webhookColumns} />
            <Part title="Jobs" target={target} sql={hasCron ? JOBS : null} columns={jobColumns} />
          </>
        );
      }}
    </Await>
  );
}

interface PartProps {
  title: string;
  target: Target;
  /** Null without the extension that has the table. */
  sql: string | null;
  columns: (act: Act) => ListColumn<Row>[];
}

function Part({ title, target, sql, columns }: PartProps): ReactNode {
  const loaded = useQuery(target, sql === null ? null : { sql });
  const action = useAction(async (statement: Statement) => {
    await query(target, statement);
    await loaded.mutate();
  });
  const act: Act = (label, statement) => <button onClick={() => action.run(statement)}>{label}</button>;
  const empty = `There are no ${title.toLowerCase()}`;
  return (
    <Card title={title} actions={sql && <button onClick={() => loaded.mutate()}>Reload</button>}>
      <ErrorNote error={action.error} />
      {sql === null ? (
        <Empty title={empty} />
      ) : (
        <Await loaded={loaded}>
          {({ rows }) => (
            <List label={title} items={rows} keyOf={(row) => row[0] ?? ""} columns={columns(act)} empty={empty} />
          )}
        </Await>
      )}
    </Card>
  );
}
