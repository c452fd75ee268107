import type { ReactNode } from "react";

import { change, path, useList } from "../../api/client";
import type { Invitation, User } from "../../api/types";
import { Field, FormButton } from "../../components/Form";
import { NewLink, OpenLinks } from "../../components/Invitations";
import { List, type ListColumn } from "../../components/List";
import { Page } from "../../components/Page";
import { Await, Badge } from "../../components/States";
import { time } from "../../format";
import { useUser } from "../../place";

const makeLink = async (url: string, body?: object): Promise<ReactNode> => (
  <NewLink link={await change<Invitation>("POST", url, body)} />
);

function actions({ id, email, operator, tenants }: User): ReactNode {
  const url = path`/v1/users/${id}`;
  return (
    <>
      <FormButton
        label="Reset password"
        title={`Reset the password of ${email}`}
        submit="Make a link"
        look="quiet"
        onSubmit={() => makeLink(`${url}/reset`)}
      >
        <p>Whoever holds the link can set this user's password.</p>
      </FormButton>
      <FormButton
        label={operator ? "Demote" : "Promote"}
        title={email}
        look="quiet"
        isDangerous
        onSubmit={() => change("PATCH", url, { operator: !operator })}
      >
        <p>
          {operator
            ? "They will no longer be an operator."
            : "As an operator, they will own every tenant and manage the server."}
          {tenants.length === 0 && " As they are in no tenant, that deletes them."}
        </p>
      </FormButton>
      <FormButton
        label="Delete"
        title={`Delete ${email}`}
        look="quiet"
        confirm={email}
        onSubmit={() => change("DELETE", url)}
      />
    </>
  );
}

export function Users(): ReactNode {
  const [users, me] = [useList<User>("/v1/users"), useUser()];
  const access = ({ operator, tenants }: User): ReactNode => (
    <>
      {operator && <Badge tone="good">operator</Badge>}
      {tenants.map(({ name, role }) => (
        <Badge key={name}>
          {role} of {name}
        </Badge>
      ))}
    </>
  );
  const columns: ListColumn<User>[] = [
    ["Email", ({ email }) => email],
    ["Access", access],
    ["Joined", ({ created_at }) => time(created_at)],
    ["Actions", (user) => user.id !== me.id && actions(user), "actions"],
  ];
  return (
    <Page
      title="Users"
      about="Everyone who can sign in. Members are invited from their tenant's page."
      actions={
        me.operator && (
          <FormButton
            label="Invite an operator"
            submit="Make a link"
            look="primary"
            onSubmit={(value) => makeLink("/v1/invitations", { note: value("note") })}
          >
            <Field label="Whom it is for" name="note" hint="Only a reminder. You send the link yourself." />
          </FormButton>
        )
      }
    >
      <Await loaded={users}>
        {(all) => <List label="Users" items={all} keyOf={({ email }) => email} columns={columns} empty="No users" />}
      </Await>
      {me.operator && <OpenLinks url="/v1/invitations" mayWithdraw />}
    </Page>
  );
}
