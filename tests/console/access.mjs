import assert from "node:assert/strict";

import { origin, story, Tab } from "./browser.mjs";

const invite = async (tab, Role, email) => Tab.join(await tab.obtain("Invite", { Role }), email);

await story(async (operator) => {
  await operator.go("SQL editor");
  await operator.run("CREATE TABLE secrets AS SELECT 'hidden' word");
  await operator.go("Members");
  const viewer = await invite(operator, "viewer", "viewer@example.com");

  await viewer.go("SQL editor");
  assert.deepEqual(await viewer.run("TABLE secrets"), [["hidden"]]);
  assert.match(await viewer.run("DROP TABLE secrets"), /25006|42501/);
  await viewer.go("Databases");
  await viewer.row("postgres").waitFor();
  assert.equal(await viewer.page.getByRole("main").getByRole("button").count(), 0);
  assert.equal(await viewer.api("DELETE", "/v1/tenants/default/databases/postgres"), 403);
  await viewer.page.goto(`${origin}/console/operator/tenants`);
  await viewer.see("only an operator can do this");

  await operator.go("Tenants");
  await operator.obtain("New tenant", { Name: "acme" });
  await operator.page.goto(`${origin}/console/t/acme/members`);
  const owner = await invite(operator, "owner", "owner@example.com");
  await owner.go("SQL editor");
  assert.match(await owner.run("TABLE secrets"), /42P01/);
  await owner.go("Roles");
  const password = await owner.obtain("New role", { Name: "app" });
  await owner.go("API keys");
  const key = await owner.obtain("New key", { Name: "deploy", Scope: "admin" });
  const ask = async (Authorization) => {
    const body = JSON.stringify({ sql: "SELECT 1" });
    return (await fetch(`${origin}/v1/query`, { method: "POST", headers: { Authorization }, body })).status;
  };
  assert.deepEqual([await ask(`Basic ${btoa(`app.acme:${password}`)}`), await ask(`Bearer ${key}`)], [200, 200]);
  await owner.act("Revoke");
  assert.equal(await ask(`Bearer ${key}`), 401);
  await owner.go("Quotas");
  await owner.act("Edit", { Connections: "7" });
  await owner.see("7", owner.role("region", "Database postgres"));

  for (const page of ["databases", "sql", "tables", "members", "audit"]) {
    await owner.page.goto(`${origin}/console/t/default/${page}`);
    await owner.see("you are not a member of that tenant");
  }
  assert.equal(await owner.api("POST", "/v1/tenants/default/query", { sql: "TABLE secrets" }), 403);

  await operator.page.goto(`${origin}/console/t/default/members`);
  await operator.act("Remove", {}, operator.row("viewer@example.com"));
  await viewer.press("Try again");
  await viewer.role("heading", "Sign in to Tarn").waitFor();
});
