import type { ReactNode } from "react";
import { Link } from "wouter";

import { change, path, useList } from "../../api/client";
import { useDatabases } from "../../api/databases";
import type { Database, DroppedDatabase, Role } from "../../api/types";
import { Choice, Field, FormButton, type Values } from "../../components/Form";
import { List, type ListColumn } from "../../components/List";
import { Card, Page } from "../../components/Page";
import { Await, Badge } from "../../components/States";
import { bytes, duration, time } from "../../format";
import { pageOf, usePlace } from "../../place";
import { Actions } from "./Actions";
import { BranchTree } from "./BranchTree";

export function Databases(): ReactNode {
  const { tenant, api, mayWrite } = usePlace();
  const databases = useDatabases(api);
  const roles = useList<Role>(`${api}/roles`).data?.map(({ name }) => name) ?? [];
  const create = (value: Values): Promise<void> =>
    change("POST", `${api}/databases`, { name: value("name"), owner: value("owner") || null });
  const columns: ListColumn<Database>[] = [
    ["Name", ({ name }) => <Link href={pageOf(tenant, "tables", name)}>{name}</Link>],
    ["State", ({ state }) => <Badge tone={state === "active" ? "good" : undefined}>{state}</Badge>],
    ["Size", ({ size_bytes }) => bytes(size_bytes), "number"],
    ["Owner", ({ owner }) => owner],
    ["History", (database) => duration(database.restore_window_seconds)],
  ];
  if (mayWrite) columns.push(["Actions", (database) => <Actions database={database} roles={roles} />, "actions"]);
  return (
    <Page
      title="Databases"
      about="A database sleeps when idle, and the next statement wakes it."
      actions={
        mayWrite && (
          <FormButton label="New database" submit="Create" look="primary" onSubmit={create}>
            <Field label="Name" name="name" required />
            <Choice label="Owner" name="owner" options={[["", "The tenant's first role"], ...roles]} />
          </FormButton>
        )
      }
    >
      <Await loaded={databases}>
        {(all) => (
          <>
            <List label="Databases" items={all} keyOf={({ name }) => name} columns={columns} empty="No databases" />
            {all.length > 0 && (
              <Card title="Branches">
                <BranchTree databases={all} />
              </Card>
            )}
            <Dropped />
          </>
        )}
      </Await>
    </Page>
  );
}

function Dropped(): ReactNode {
  const { api, mayWrite } = usePlace();
  const dropped = useList<DroppedDatabase>(`${api}/dropped`);
  const actions = ({ name }: DroppedDatabase): ReactNode =>
    mayWrite && (
      <>
        <FormButton
          label="Bring back"
          title={`Bring back ${name}`}
          look="quiet"
          onSubmit={() => change("POST", api + path`/databases/${name}/restore`)}
        >
          <p>It returns as it was when it was deleted.</p>
        </FormButton>
        <FormButton
          label="Erase"
          title={`Erase ${name}`}
          look="quiet"
          confirm={name}
          onSubmit={() => change("DELETE", api + path`/dropped/${name}`)}
        >
          <p>Its data and its history are erased for good.</p>
        </FormButton>
      </>
    );
  const columns: ListColumn<DroppedDatabase>[] = [
    ["Name", ({ name }) => name],
    ["Deleted", ({ dropped_at }) => time(dropped_at)],
    ["Actions", actions, "actions"],
  ];
  return (
    <Await loaded={dropped}>
      {(all) =>
        all.length > 0 && (
          <>
            <h2>Recently deleted</h2>
            <List label="Deleted databases" items={all} keyOf={({ name }) => name} columns={columns} empty="" />
          </>
        )
      }
    </Await>
  );
}
