import type { ReactNode } from "react";
import { Link } from "wouter";

import { change, path, useList } from "../../api/client";
import type { Figures, Tenant } from "../../api/types";
import { Secret } from "../../components/Code";
import { Field, FormButton, type Values } from "../../components/Form";
import { List, type ListColumn } from "../../components/List";
import { Page } from "../../components/Page";
import { Await } from "../../components/States";
import { bytes, count, duration, newPassword } from "../../format";
import { pageOf, useUser } from "../../place";

async function create(value: Values): Promise<ReactNode> {
  const password = newPassword();
  await change("POST", "/v1/tenants", { name: value("name"), password });
  return <Secret label="password of role postgres" text={password} />;
}

function remove({ name }: Tenant): ReactNode {
  return (
    name !== "default" && (
      <FormButton
        label="Delete"
        title={`Delete tenant ${name}`}
        look="quiet"
        confirm={name}
        onSubmit={() => change("DELETE", path`/v1/tenants/${name}`)}
      >
        <p>All its databases, their history, its roles and its keys are erased. This cannot be undone.</p>
      </FormButton>
    )
  );
}

export function Tenants(): ReactNode {
  const [tenants, { operator }] = [useList<Tenant>("/v1/tenants"), useUser()];
  const usage = new Map(useList<Figures & { tenant: string }>("/v1/usage").data?.map((each) => [each.tenant, each]));
  const used = (show: (figures: Figures) => string) => (tenant: Tenant) => {
    const figures = usage.get(tenant.name);
    return figures ? show(figures) : "–";
  };
  const columns: ListColumn<Tenant>[] = [
    ["Name", ({ name }) => <Link href={pageOf(name, "databases")}>{name}</Link>],
    ["Pool", ({ pool }) => pool ?? "shared"],
    ["Databases", ({ database_count }) => count(database_count), "number"],
    ["Stored", used(({ stored_bytes }) => bytes(stored_bytes)), "number"],
    ["Statements", used(({ statements }) => count(statements)), "number"],
    ["Compute", used(({ compute_seconds }) => duration(compute_seconds)), "number"],
    ["Actions", remove, "actions"],
  ];
  return (
    <Page
      title="Tenants"
      about="Each has its own roles and databases. Usage is this month's."
      actions={
        operator && (
          <FormButton label="New tenant" submit="Create" look="primary" onSubmit={create}>
            <Field label="Name" name="name" hint="Letters, digits, - and _." required />
          </FormButton>
        )
      }
    >
      <Await loaded={tenants}>
        {(all) => <List label="Tenants" items={all} keyOf={({ name }) => name} columns={columns} empty="No tenants" />}
      </Await>
    </Page>
  );
}
