// One-time links: a new one, and those that are open.

import type { ReactNode } from "react";

import { change, path, useList } from "../api/client";
import type { Invitation } from "../api/types";
import { time } from "../format";
import { Secret } from "./Code";
import { FormButton } from "./Form";
import { List, type ListColumn } from "./List";
import { Await } from "./States";

export function NewLink({ link: { token, expires_at } }: { link: Invitation }): ReactNode {
  return (
    <>
      <Secret label="link" text={`${location.origin}/console/link#${token}`} />
      <small>It works once, for whoever holds it, until {time(expires_at)}.</small>
    </>
  );
}

export function OpenLinks({ url, mayWithdraw }: { url: string; mayWithdraw: boolean }): ReactNode {
  const links = useList<Invitation>(url);
  const withdraw = ({ id }: Invitation): ReactNode => (
    <FormButton
      label="Withdraw"
      title="Withdraw this link"
      look="quiet"
      isDangerous
      onSubmit={() => change("DELETE", url + path`/${id}`)}
    />
  );
  const columns: ListColumn<Invitation>[] = [
    ["For", ({ note }) => note || "–"],
    ["Gives", ({ role, kind }) => role ?? (kind === "password" ? "a new password" : kind)],
    ["Expires", ({ expires_at }) => time(expires_at)],
  ];
  if (mayWithdraw) columns.push(["Actions", withdraw, "actions"]);
  return (
    <>
      <h2>Open invitations</h2>
      <Await loaded={links}>
        {(all) => (
          <List
            label="Invitations"
            items={all}
            keyOf={({ id }) => id}
            textOf={({ note }) => note}
            columns={columns}
            empty="None are open"
          />
        )}
      </Await>
    </>
  );
}
