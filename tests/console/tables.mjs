import assert from "node:assert/strict";

import { story } from "./browser.mjs";

await story(async (tab) => {
  const { page } = tab;
  const importFile = async (name, text) => {
    await tab.press("Import a file");
    await page
      .getByLabel("File", { exact: true })
      .setInputFiles({ name, mimeType: "text/csv", buffer: Buffer.from(text) });
    await tab.press("Import", tab.dialog);
  };
  await tab.go("Tables");
  await tab.see("This database has no tables");
  await importFile("Visits 2030.csv", "\ufeffLake;Day\r\nRed Tarn;01/02/2030\r\n\r\nBlea Water;03/04/2030\r\n");
  await tab.see("--date-order", tab.dialog.getByRole("alert"));
  await tab.dialog.locator("summary").click();
  await tab.fill({ "--date-order": "dmy" });
  await tab.press("Import", tab.dialog);
  await tab.press("Done");
  await tab.role("gridcell", "2030-04-03").waitFor();

  await tab.go("SQL editor");
  await tab.run(`CREATE TABLE "a ""lake""" (id serial PRIMARY KEY, "the; name" text, depth int CHECK (depth > 0));
    INSERT INTO "a ""lake""" SELECT n, 'lake ' || n, n FROM generate_series(101, 400) n`);
  await tab.go("Tables");
  await tab.press('a "lake"');
  await tab.see("Rows 1 to 200");
  await tab.press("Next page");
  await tab.see("Rows 201 to 300");

  const name = "x'); DROP TABLE visits_2030; --";
  await tab.submit("Insert row", { "the; name": name, depth: "0" });
  await tab.see("violates check constraint");
  await tab.fill({ depth: "7" });
  await tab.press("Save");
  await tab.act("Filter", { Column: "the; name", Test: "contains", Value: "'); drop" });
  await tab.role("gridcell", name).dblclick();
  await tab.role("checkbox", "depth is NULL").check();
  await tab.press("Save");
  await tab.role("gridcell", "NULL").waitFor();
  assert.deepEqual(await tab.cells(), [["2", name, "NULL"]]);

  // Another's change is not overwritten.
  await page.getByRole("grid").press("Enter");
  assert.equal(await tab.api("POST", "/v1/tenants/default/query", { sql: `UPDATE "a ""lake""" SET depth = 9` }), 200);
  await tab.fill({ depth: "8" });
  await tab.press("Save");
  await tab.see("Nothing was saved");
  await tab.press("Cancel");

  await tab.role("gridcell", "9").dblclick();
  await tab.act("Delete row…");
  await tab.see("No row matches");
});
