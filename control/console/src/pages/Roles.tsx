import type { ReactNode } from "react";

import { change, path, useList } from "../api/client";
import type { Role } from "../api/types";
import { Secret } from "../components/Code";
import { Check, Field, FormButton, type Values } from "../components/Form";
import { List, type ListColumn } from "../components/List";
import { Page } from "../components/Page";
import { Await, Badge } from "../components/States";
import { newPassword } from "../format";
import { usePlace } from "../place";

const POWERS = [
  ["login", "Log in"],
  ["superuser", "Superuser"],
  ["create_database", "Create databases"],
  ["create_role", "Create roles"],
] as const;

function attributes(value: Values): object {
  const powers = POWERS.map(([name]) => [name, value(name) !== ""] as const);
  return { ...Object.fromEntries(powers), connection_limit: Number(value("limit") || -1) };
}

function Attributes({ role }: { role?: Role }): ReactNode {
  return (
    <>
      <div className="pair">
        {POWERS.map(([name, label]) => (
          <Check key={name} name={name} label={label} defaultChecked={role?.[name] ?? name === "login"} />
        ))}
      </div>
      <Field
        label="Most connections"
        name="limit"
        type="number"
        min={0}
        placeholder="No limit"
        defaultValue={role?.connection_limit ?? ""}
      />
    </>
  );
}

export function Roles(): ReactNode {
  const { api, mayWrite } = usePlace();
  const roles = useList<Role>(`${api}/roles`);
  const withPassword = async (method: string, url: string, body?: object): Promise<ReactNode> => {
    const password = newPassword();
    await change(method, url, { ...body, password });
    return <Secret label="password" text={password} />;
  };
  const actions = (role: Role): ReactNode => {
    const url = api + path`/roles/${role.name}`;
    return (
      <>
        <FormButton
          label="Edit"
          title={`Edit ${role.name}`}
          submit="Save"
          look="quiet"
          onSubmit={(value) => change("PATCH", url, attributes(value))}
        >
          <Attributes role={role} />
        </FormButton>
        <FormButton
          label="New password"
          title={`New password for ${role.name}`}
          look="quiet"
          isDangerous
          onSubmit={() => withPassword("PATCH", url)}
        >
          <p>Applications that use the present one will no longer be able to connect.</p>
        </FormButton>
        <FormButton
          label="Delete"
          title={`Delete ${role.name}`}
          look="quiet"
          confirm={role.name}
          onSubmit={() => change("DELETE", url)}
        >
          <p>
            If it owns tables, first run <code>REASSIGN OWNED</code> in each database.
          </p>
        </FormButton>
      </>
    );
  };
  const columns: ListColumn<Role>[] = [
    ["Name", ({ name }) => name],
    ["Attributes", (role) => POWERS.map(([name, label]) => role[name] && <Badge key={name}>{label}</Badge>)],
    ["Password", ({ has_password }) => (has_password ? "Set" : "None")],
    ["Connections", ({ connection_limit }) => connection_limit ?? "No limit"],
  ];
  if (mayWrite) columns.push(["Actions", actions, "actions"]);
  return (
    <Page
      title="Roles"
      about="What applications log in as. Privileges are granted in SQL."
      actions={
        mayWrite && (
          <FormButton
            label="New role"
            submit="Create"
            look="primary"
            onSubmit={(value) => withPassword("POST", `${api}/roles`, { name: value("name"), ...attributes(value) })}
          >
            <Field label="Name" name="name" required />
            <Attributes />
          </FormButton>
        )
      }
    >
      <Await loaded={roles}>
        {(all) => <List label="Roles" items={all} keyOf={({ name }) => name} columns={columns} empty="No roles" />}
      </Await>
    </Page>
  );
}
