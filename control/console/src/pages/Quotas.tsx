// The operator's limits on a tenant, and the tenant's own on each database.

import type { ReactNode } from "react";

import { change, path, useGet } from "../api/client";
import type { Limit, Quota } from "../api/types";
import { Choice, Field, FormButton, type Values } from "../components/Form";
import { Card, DatabasePage } from "../components/Page";
import { Await } from "../components/States";
import { bytes, count, duration } from "../format";
import { usePlace, useUser } from "../place";

type Kind = [name: Limit, label: string, format: (value: number) => string, unit?: string, scale?: number];

const LIMITS: Kind[] = [
  ["max_connections", "Connections", count],
  ["max_qps", "Statements a second", count],
  ["max_memory_bytes", "Statement memory", bytes, "MiB", 2 ** 20],
  ["max_storage_bytes", "Storage", bytes, "GiB", 2 ** 30],
  ["max_statement_ms", "Statement time", (milliseconds) => duration(milliseconds / 1000), "seconds", 1000],
  ["max_vector_dimensions", "Vector dimensions", count],
  ["max_graph_depth", "Graph depth", count],
];

export function Quotas(): ReactNode {
  const [{ api, mayWrite }, { operator }] = [usePlace(), useUser()];
  return (
    <DatabasePage title="Quotas" about="Where several limits apply, the lowest holds.">
      {({ tenant, database }) => (
        <div className="charts">
          <Limits title={`Tenant ${tenant}`} url={`${api}/quota`} mayChange={operator} />
          <Limits title={`Database ${database}`} url={api + path`/databases/${database}/quota`} mayChange={mayWrite} />
        </div>
      )}
    </DatabasePage>
  );
}

function Limits({ title, url, mayChange }: { title: string; url: string; mayChange: boolean }): ReactNode {
  const loaded = useGet<Quota>(url);
  const save = async (value: Values): Promise<void> => {
    const limits = LIMITS.map(
      ([name, , , , scale = 1]) => [name, value(name) ? Math.round(Number(value(name)) * scale) : null] as const,
    );
    await change("PUT", url, { ...Object.fromEntries(limits), priority: value("priority") || undefined });
  };
  const form = (quota: Quota): ReactNode => (
    <FormButton label="Edit" title={title} submit="Save" onSubmit={save}>
      {LIMITS.map(([name, label, , unit, scale = 1]) => (
        <Field
          key={name}
          label={unit ? `${label}, in ${unit}` : label}
          name={name}
          type="number"
          min={0}
          step={unit ? "any" : 1}
          placeholder="No limit"
          defaultValue={quota[name] === null ? "" : quota[name] / scale}
        />
      ))}
      {quota.priority && (
        <Choice
          label="Priority"
          name="priority"
          options={["critical", "standard", "bulk"]}
          defaultValue={quota.priority}
        />
      )}
    </FormButton>
  );
  return (
    <Card title={title} actions={mayChange && loaded.data && form(loaded.data)}>
      <Await loaded={loaded}>
        {(quota) => (
          <dl>
            {LIMITS.map(([name, label, format]) => (
              <div key={name}>
                <dt>{label}</dt>
                <dd>{quota[name] === null ? "No limit" : format(quota[name])}</dd>
              </div>
            ))}
            {quota.priority && (
              <div>
                <dt>Priority</dt>
                <dd>{quota.priority}</dd>
              </div>
            )}
          </dl>
        )}
      </Await>
    </Card>
  );
}
