import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { story } from "./browser.mjs";

await story(async (tab) => {
  const { page } = tab;
  await tab.go("SQL editor");
  await tab.run("CREATE TABLE glaciers (name text, length_km numeric)");
  await tab.type("SELECT * FROM glaci");
  const option = page.getByRole("option", { name: "glaciers" });
  // The schema is read again after the statement.
  for (let tries = 0; !(await option.isVisible()); tries++) {
    assert.ok(tries < 500, "no completion");
    await page.keyboard.press("Control+Space");
    await page.waitForTimeout(200);
  }
  await page.keyboard.press("Escape");

  assert.match(await tab.run("SELECT '🏔️';\nSELECT name, heigth FROM glaciers"), /"heigth" does not exist 42703/);
  assert.equal(await page.locator(".cm-lintRange-error").innerText(), "heigth");

  await tab.type("INSERT INTO glaciers VALUES ('Aletsch', 22); SELECT pg_sleep(600)");
  await page.keyboard.press("Control+Enter");
  const sleepers = "FROM pg_stat_activity WHERE query LIKE 'INSERT%pg_sleep%'";
  const untilSleeping = async (count) => {
    const sql = `SELECT 1 / (count(*) = ${count})::int ${sleepers}`;
    for (let tries = 0; (await tab.api("POST", "/v1/tenants/default/query", { sql })) !== 200; tries++) {
      assert.ok(tries < 2000, `never ${count} sleeping`);
      await page.waitForTimeout(50);
    }
  };
  await untilSleeping(1);
  await tab.press("Cancel");
  await untilSleeping(0);
  assert.deepEqual(await tab.run("SELECT count(*) FROM glaciers"), [["0"]]);

  const shown = await tab.run("SELECT n, n * 1.5 half FROM generate_series(1, 100000) n");
  assert.ok(shown.length > 5 && shown.length < 100, "only the rows in view are in the page");
  await page.getByRole("grid").press("End");
  await tab.role("gridcell", "150000.0").waitFor();
  await tab.role("tab", "Chart").click();
  await tab.role("img", "Chart of the result").locator("canvas").waitFor();

  const markup = "<img src=x onerror=alert(1)>";
  const values = `SELECT '${markup}' "<b>", '=1+1' "@f", -5 n, 9007199254740993 big, '' empty, NULL nothing, 'a,"é"' odd`;
  assert.deepEqual(await tab.run(values), [[markup, "=1+1", "-5", "9007199254740993", "", "NULL", 'a,"é"']]);
  const [download] = await Promise.all([page.waitForEvent("download"), tab.press("Export CSV")]);
  assert.equal(
    readFileSync(await download.path(), "utf8"),
    `\ufeff<b>,'@f,n,big,empty,nothing,odd\r\n${markup},'=1+1,-5,9007199254740993,"",,"a,""é"""\r\n`,
  );

  await tab.run("SELECT name FROM glaciers ORDER BY length_km", "Analyze");
  assert.match(await tab.role("group", "Plan").innerText(), /Sort[^]*Seq Scan[^]*glaciers/);
  assert.match(await tab.run("DELETE FROM glaciers", "Analyze"), /25006/);

  await page.reload();
  await tab.press("History");
  await tab.dialog.getByRole("button", { name: "SELECT count(*) FROM glaciers" }).click();
  assert.equal(await tab.role("textbox", "SQL").innerText(), "SELECT count(*) FROM glaciers");
});
