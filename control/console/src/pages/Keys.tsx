import { useState, type ReactNode } from "react";

import { change, path, useList } from "../api/client";
import type { Database, Key, Role } from "../api/types";
import { Secret } from "../components/Code";
import { Choice, Field, FormButton, type Values } from "../components/Form";
import { List, type ListColumn } from "../components/List";
import { Page } from "../components/Page";
import { Await, Badge } from "../components/States";
import { time } from "../format";
import { usePlace } from "../place";

const SCOPES: [Key["scope"], string][] = [
  ["sql", "sql: runs SQL as one role"],
  ["read", "read: looks at the tenant, but not at its data"],
  ["admin", "admin: manages the tenant, and runs SQL"],
];

function Scope(): ReactNode {
  const [{ api }, [scope, setScope]] = [usePlace(), useState("sql")];
  const roles = useList<Role>(`${api}/roles`).data?.map(({ name }) => name) ?? [];
  const databases = useList<Database>(`${api}/databases`).data?.map(({ name }) => name) ?? [];
  return (
    <>
      <Choice label="Scope" name="scope" options={SCOPES} onChange={(event) => setScope(event.target.value)} />
      {scope === "sql" && (
        <div className="pair">
          <Choice label="Role" name="role" options={roles} required />
          <Choice label="Database" name="database" options={[["", "Any"], ...databases]} />
        </div>
      )}
    </>
  );
}

export function Keys(): ReactNode {
  const { api, isOwner } = usePlace();
  const keys = useList<Key>(`${api}/keys`);
  const create = async (value: Values): Promise<ReactNode> => {
    const { token = "" } = await change<Key>("POST", `${api}/keys`, {
      name: value("name"),
      scope: value("scope"),
      role: value("role") || null,
      database: value("database") || null,
      expires_at: value("expires") ? new Date(value("expires")).toISOString() : null,
    });
    return <Secret label="key" text={token} />;
  };
  const revoke = ({ id, name }: Key): ReactNode => (
    <FormButton
      label="Revoke"
      title={`Revoke ${name}`}
      look="quiet"
      isDangerous
      onSubmit={() => change("DELETE", api + path`/keys/${id}`)}
    >
      <p>Whatever uses this key stops working at once.</p>
    </FormButton>
  );
  const columns: ListColumn<Key>[] = [
    [
      "Name",
      ({ name, id }) => (
        <>
          {name}{" "}
          <small>
            <code>{id}</code>
          </small>
        </>
      ),
    ],
    [
      "Scope",
      ({ scope, role, database }) => (
        <>
          <Badge>{scope}</Badge> {role && `as ${role}`} {database && `in ${database}`}
        </>
      ),
    ],
    ["Created", ({ created_at }) => time(created_at)],
    ["Expires", ({ expires_at }) => (expires_at ? time(expires_at) : "Never")],
  ];
  if (isOwner) columns.push(["Actions", revoke, "actions"]);
  return (
    <Page
      title="API keys"
      about="For the HTTP API, the tarn command and Terraform."
      actions={
        isOwner && (
          <FormButton label="New key" submit="Create" look="primary" onSubmit={create}>
            <Field label="Name" name="name" required />
            <Scope />
            <Field label="Expires" name="expires" type="datetime-local" hint="Leave it empty for never." />
          </FormButton>
        )
      }
    >
      <Await loaded={keys}>
        {(all) => (
          <List
            label="API keys"
            items={all}
            keyOf={({ id }) => id}
            textOf={({ name, id }) => `${name} ${id}`}
            columns={columns}
            empty="No API keys yet"
          />
        )}
      </Await>
    </Page>
  );
}
