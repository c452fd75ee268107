// The services' processes, and the pools of compute nodes.

import type { ReactNode } from "react";

import { ApiError, change, path, useList, useGet } from "../../api/client";
import type { Pool, ServiceNode } from "../../api/types";
import { Field, FormButton, type Values } from "../../components/Form";
import { List, type ListColumn } from "../../components/List";
import { Page } from "../../components/Page";
import { Await, Badge, Empty } from "../../components/States";

const REFRESH_MS = 3000;

const NODE_COLUMNS: ListColumn<ServiceNode>[] = [
  ["Service", ({ service }) => service],
  ["Address", ({ listen }) => <code>{listen}</code>],
  ["Role", ({ role }) => role],
  [
    "Raft groups",
    ({ votes_in, leads }) =>
      votes_in?.map((group) => `${String(group)}${leads?.includes(group) ? " (leads)" : ""}`).join(", ") ?? "–",
  ],
  ["Zone", ({ zone }) => zone ?? "–"],
  [
    "State",
    ({ state, trouble }) => (
      <>
        <Badge tone={state === "ready" ? "good" : "bad"}>{state.replace("_", " ")}</Badge> <small>{trouble}</small>
      </>
    ),
  ],
];

const settings = (value: Values): object => ({
  min_nodes: Number(value("min")),
  max_nodes: Number(value("max")),
  address: value("address") || null,
});

function Settings({ pool }: { pool?: Pool }): ReactNode {
  return (
    <>
      <div className="pair">
        <Field label="Fewest nodes" name="min" type="number" min={0} defaultValue={pool?.min_nodes ?? 1} required />
        <Field label="Most nodes" name="max" type="number" min={0} defaultValue={pool?.max_nodes ?? 4} required />
      </div>
      <Field
        label="Address"
        name="address"
        hint="The host and port that its clients are told."
        defaultValue={pool?.address ?? ""}
      />
    </>
  );
}

function actions(pool: Pool): ReactNode {
  const url = path`/v1/pools/${pool.name}`;
  return (
    <>
      <FormButton
        label="Edit"
        title={`Pool ${pool.name}`}
        submit="Save"
        look="quiet"
        onSubmit={(value) => change("PATCH", url, settings(value))}
      >
        <Settings pool={pool} />
      </FormButton>
      {pool.tenant !== null && (
        <FormButton
          label="Delete"
          title={`Delete pool ${pool.name}`}
          look="quiet"
          confirm={pool.name}
          onSubmit={() => change("DELETE", url)}
        >
          <p>Its tenant goes back to the shared pool.</p>
        </FormButton>
      )}
    </>
  );
}

const POOL_COLUMNS: ListColumn<Pool>[] = [
  [
    "Name",
    ({ name, trouble }) => (
      <>
        {name} <small>{trouble}</small>
      </>
    ),
  ],
  ["Tenant", ({ tenant }) => tenant ?? "All others"],
  ["Nodes", (pool) => pool.node_count, "number"],
  ["Scales", (pool) => (pool.max_nodes > 0 ? `from ${pool.min_nodes} to ${pool.max_nodes}` : "by hand")],
  [
    "Load",
    (pool) => (
      <>
        <meter aria-label="Load" value={pool.load_percent} max={100} /> {pool.load_percent}%
      </>
    ),
  ],
  ["Actions", actions, "actions"],
];

export function Nodes(): ReactNode {
  const [nodes, pools] = [useGet<ServiceNode[]>("/v1/nodes", REFRESH_MS), useList<Pool>("/v1/pools", REFRESH_MS)];
  const create = (value: Values): Promise<void> =>
    change("POST", "/v1/pools", { name: value("name"), tenant: value("tenant"), ...settings(value) });
  return (
    <Page title="Nodes" about="The log's leader and followers are its raft roles.">
      <Await loaded={nodes}>
        {(all) => (
          <List
            label="Nodes"
            items={all}
            keyOf={({ service, listen }) => `${service} ${listen}`}
            columns={NODE_COLUMNS}
            empty="No node has reported"
          />
        )}
      </Await>
      <div className="spread">
        <h2>Pools</h2>
        {pools.data && (
          <FormButton label="New pool" submit="Create" onSubmit={create}>
            <div className="pair">
              <Field label="Name" name="name" required />
              <Field label="Tenant" name="tenant" required />
            </div>
            <Settings />
          </FormButton>
        )}
      </div>
      {pools.error instanceof ApiError && pools.error.status === 400 ? (
        <div className="list">
          <Empty title="This server is one process">Only a cluster has pools of compute nodes.</Empty>
        </div>
      ) : (
        <Await loaded={pools}>
          {(all) => (
            <List label="Pools" items={all} keyOf={({ name }) => name} columns={POOL_COLUMNS} empty="No pools" />
          )}
        </Await>
      )}
    </Page>
  );
}
