import type { ReactNode } from "react";

import { change, path, useList } from "../api/client";
import type { Invitation, Member, Rank } from "../api/types";
import { Choice, Field, FormButton, type Values } from "../components/Form";
import { NewLink, OpenLinks } from "../components/Invitations";
import { List, type ListColumn } from "../components/List";
import { Page } from "../components/Page";
import { Await, Badge } from "../components/States";
import { usePlace } from "../place";

const RANKS: [Rank, string][] = [
  ["viewer", "Viewer: reads everything, changes nothing"],
  ["developer", "Developer: also changes data, databases and roles"],
  ["owner", "Owner: also manages members and API keys"],
];

export function Members(): ReactNode {
  const { api, isOwner } = usePlace();
  const members = useList<Member>(`${api}/members`);
  const invite = async (value: Values): Promise<ReactNode> => (
    <NewLink
      link={await change<Invitation>("POST", `${api}/invitations`, { role: value("role"), note: value("note") })}
    />
  );
  const actions = ({ id, email, role }: Member): ReactNode => {
    const url = api + path`/members/${id}`;
    return (
      <>
        <FormButton
          label="Change role"
          title={`Role of ${email}`}
          submit="Save"
          look="quiet"
          onSubmit={(value) => change("PATCH", url, { role: value("role") })}
        >
          <Choice label="Role" name="role" options={RANKS} defaultValue={role} />
        </FormButton>
        <FormButton
          label="Remove"
          title={`Remove ${email}`}
          look="quiet"
          isDangerous
          onSubmit={() => change("DELETE", url)}
        >
          <p>
            They lose the console at once. Passwords and API keys that they know keep working until you change them.
          </p>
        </FormButton>
      </>
    );
  };
  const columns: ListColumn<Member>[] = [
    ["Email", ({ email }) => email],
    ["Role", ({ role }) => <Badge>{role}</Badge>],
  ];
  if (isOwner) columns.push(["Actions", actions, "actions"]);
  return (
    <Page
      title="Members"
      about="The people who can open this tenant, besides the server's operators."
      actions={
        isOwner && (
          <FormButton label="Invite" title="Invite a member" submit="Make a link" look="primary" onSubmit={invite}>
            <Choice label="Role" name="role" options={RANKS} defaultValue="developer" />
            <Field label="Whom it is for" name="note" hint="Only a reminder. You send the link yourself." />
          </FormButton>
        )
      }
    >
      <Await loaded={members}>
        {(all) => (
          <List label="Members" items={all} keyOf={({ email }) => email} columns={columns} empty="No members yet" />
        )}
      </Await>
      <OpenLinks url={`${api}/invitations`} mayWithdraw={isOwner} />
    </Page>
  );
}
