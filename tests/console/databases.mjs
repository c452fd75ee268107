import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

import { firstLink, PASSWORD, story, Tab } from "./browser.mjs";

await story(async (tab) => {
  await (await Tab.open(firstLink)).page.getByRole("alert").waitFor();
  await tab.press("Sign out");
  await tab.role("heading", "Sign in to Tarn").waitFor();
  await tab.fill({ Email: "operator@example.com", Password: "not this one" });
  await tab.press("Sign in");
  await tab.see("the password is wrong");
  await tab.fill({ Password: PASSWORD });
  await tab.page.keyboard.press("Enter");

  await tab.act("Make a new password");
  await tab.press("Load sample data");
  await tab.role("link", "Query it").waitFor();
  assert.equal(await tab.page.evaluate(() => document.cookie), "");
  const uri = await tab.role("group", "Connection string").locator("pre").innerText();
  const counted = execFileSync(process.env.PSQL, [uri, "-Atc", "SELECT count(*) FROM sample.sales"]);
  assert.equal(String(counted), "10000\n");

  await tab.go("Databases");
  await tab.see(/^[\d.]+ [KM]i?B$/, tab.row("postgres"));
  await tab.act("New database", { Name: "shop" });
  await tab.go("SQL editor", "shop");
  await tab.run("CREATE TABLE stock AS SELECT 'tent' item");
  // The dialog takes whole seconds, in the browser's zone.
  const soon = "date_trunc('second', clock_timestamp()) + '1 s'";
  const [[moment]] = await tab.run(`SELECT to_char((${soon}) AT TIME ZONE 'Asia/Kolkata', 'YYYY-MM-DD"T"HH24:MI:SS')`);
  await tab.run("SELECT pg_sleep(1.1); INSERT INTO stock VALUES ('rope')");
  const Moment = moment.replace(/:00$/, "");

  await tab.go("Databases");
  await tab.act("Branch", { Name: "now" }, tab.row("shop"));
  await tab.act("Branch", { Name: "then", "As of": Moment }, tab.row("shop"));
  await tab.see("then", tab.role("group", "Branch tree"));
  await tab.submit("Restore", { Moment, "Type shop to confirm": "shp" }, tab.row("shop"));
  await tab.see("Type shop to go ahead");
  await tab.page.keyboard.press("Escape");
  await tab.act("Restore", { Moment, "Type shop to confirm": "shop" }, tab.row("shop"));
  await tab.act("Delete", { "Type now to confirm": "now" }, tab.row("now"));
  await tab.act("Bring back", {}, tab.row("now"));
  for (const [database, items] of Object.entries({ now: "rope tent", then: "tent", shop: "tent" })) {
    await tab.go("SQL editor", database);
    assert.equal((await tab.run("TABLE stock ORDER BY 1")).join(" "), items, database);
  }

  await tab.go("Databases");
  await tab.see("active", tab.row("shop"));
  await tab.act("Suspend", {}, tab.row("shop"));
  await tab.see("suspended", tab.row("shop"));
  await tab.go("Audit log");
  await tab.see("operator@example.com", tab.row("database.restore"));
});
