import { useState, type ReactNode } from "react";

import { path, useGet } from "../api/client";
import type { AuditEvent, Page as ListPage } from "../api/types";
import { List, type ListColumn } from "../components/List";
import { Page } from "../components/Page";
import { Await, Badge } from "../components/States";
import { time } from "../format";

export function Audit({ url, showsTenant }: { url: string; showsTenant?: boolean }): ReactNode {
  const [cursors, setCursors] = useState<string[]>([]);
  const after = cursors.at(-1);
  const events = useGet<ListPage<AuditEvent>>(`${url}?limit=50${after ? path`&after=${after}` : ""}`);
  const next = events.data?.next;
  const columns: ListColumn<AuditEvent>[] = [
    ["Time", (event) => time(event.time)],
    ["Who", ({ actor }) => actor],
    ["Action", ({ action }) => <Badge>{action}</Badge>],
    [
      "Object",
      ({ object, fields }) => (
        <>
          {object} <small>{fields.join(", ")}</small>
        </>
      ),
    ],
  ];
  if (showsTenant) columns.splice(1, 0, ["Tenant", ({ tenant }) => tenant || "–"]);
  return (
    <Page
      title={showsTenant ? "All events" : "Audit log"}
      about="Changes to databases, roles, keys, members and quotas, newest first."
    >
      <Await loaded={events}>
        {({ items }) => (
          <List
            label="Events"
            items={items}
            keyOf={(event) => event.time}
            columns={columns}
            empty="Nothing has been changed yet"
          />
        )}
      </Await>
      <div className="row end">
        <button disabled={!after} onClick={() => setCursors(cursors.slice(0, -1))}>
          Newer
        </button>
        <button disabled={!next} onClick={() => next && setCursors([...cursors, next])}>
          Older
        </button>
      </div>
    </Page>
  );
}
