// Every page in three looks. With TARN_SCREENSHOTS set to a folder, it leaves a picture of each there.

import assert from "node:assert/strict";

import axe from "axe-core";

import { origin, story, Tab } from "./browser.mjs";

const TENANT = [
  "",
  "databases",
  "sql",
  "tables",
  "events",
  "monitoring",
  "queries",
  "roles",
  "keys",
  "members",
  "quotas",
  "audit",
];
const PAGES = [
  ...TENANT.map((page) => `t/default/${page}`.replace(/\/$/, "")),
  ...["tenants", "users", "nodes", "audit"].map((page) => `operator/${page}`),
  "account",
];
const LOOKS = {
  light: ["light", { width: 1360, height: 850 }],
  dark: ["dark", { width: 1360, height: 850 }],
  narrow: ["light", { width: 375, height: 740 }],
};

const flaws = [];

async function inspect(tab, name) {
  const { page } = tab;
  await page.getByRole("heading", { level: 1 }).waitFor();
  await page.locator(".spinner").first().waitFor({ state: "detached" });
  await page.evaluate(axe.source);
  for (const [look, [colorScheme, viewport]] of Object.entries(LOOKS)) {
    await Promise.all([page.emulateMedia({ colorScheme, reducedMotion: "reduce" }), page.setViewportSize(viewport)]);
    await tab.cells();
    await tab.screenshot(`${name}-${look}`);
    const { violations } = await page.evaluate(() => window.axe.run({ preload: false }));
    flaws.push(...violations.map(({ id, nodes }) => `${name}, ${look}: ${id}: ${nodes[0].html.slice(0, 200)}`));
    if (await page.evaluate(() => document.documentElement.scrollWidth > innerWidth)) flaws.push(`${name}: too wide`);
  }
  await page.setViewportSize(LOOKS.light[1]);
}

await story(async (tab) => {
  const { page } = tab;
  const post = async (path, body) => assert.ok((await tab.api("POST", `/v1/tenants/default/${path}`, body)) < 300);
  await tab.press("Load sample data");
  await tab.role("link", "Query it").click();
  await post("query", { sql: "CREATE EXTENSION pg_stat_statements" });
  for (const [name, parent] of Object.entries({ staging: "postgres", preview: "staging", reports: "postgres" }))
    await post("databases", { name, parent });
  await post("keys", { name: "deploy", scope: "admin" });
  await post("invitations", { role: "developer", note: "The data team" });

  for (const sql of [
    "CREATE EXTENSION tarn",
    "CREATE EXTENSION pg_cron",
    "CREATE TABLE parcel (id int)",
    "SELECT tarn.create_webhook('shipping', 'parcel', 'http://localhost:65536/')",
    "INSERT INTO tarn.consumer (source, name) VALUES ('parcel', 'billing')",
    "SELECT cron.schedule('tidy', '@yearly', 'VACUUM')",
  ])
    await post("query", { sql });

  await tab.press("Run");
  await page.getByRole("grid").waitFor();
  await inspect(tab, "rows");
  await tab.role("tab", "Chart").click();
  await inspect(tab, "chart");
  await tab.press("Analyze");
  await tab.role("group", "Plan").waitFor();
  await inspect(tab, "plan");
  await tab.go("Databases");
  await tab.press("Restore", tab.row("staging"));
  await inspect(tab, "dialog");
  await page.keyboard.press("Escape");
  await page.locator("button:focus", { hasText: "Restore" }).waitFor();

  await tab.go("Events");
  await tab.see("billing");
  for (const name of ["shipping", "tidy"]) {
    await tab.press("Pause", tab.row(name));
    await tab.row(name).getByRole("button", { name: "Resume" }).waitFor();
  }

  for (const path of PAGES) {
    await page.goto(`${origin}/console/${path}`);
    await page.waitForLoadState("networkidle");
    assert.deepEqual(await page.getByRole("alert").allInnerTexts(), [], path);
    await inspect(tab, path.replaceAll("/", "-"));
  }
  await inspect(await Tab.open(origin), "sign-in");

  // Answers may come in any order.
  const endpoint = page.waitForResponse(/\/endpoint$/);
  await page.route(/\/databases\?/, (route) => endpoint.then(() => setTimeout(() => route.continue(), 500)), {
    times: 1,
  });
  await page.goto(`${origin}/console/t/default`);
  await tab.see("1. Choose a role");

  await page.route(/\/v1\/(?!session)/, (route) => route.abort());
  for (const path of PAGES.filter((path) => path !== "account")) {
    await page.goto(`${origin}/console/${path}`);
    await tab.see("lost contact with the server");
  }
  await inspect(tab, "error");
  await page.unrouteAll();
  await tab.press("Try again");
  await tab.see("key.create");
  assert.deepEqual(flaws, []);
});
