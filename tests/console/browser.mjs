// What the stories share. The program's argument is the link that a new server prints.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

import { chromium } from "playwright-core";

export const PASSWORD = "a long password";
export const firstLink = process.argv[2];
export const origin = new URL(firstLink).origin;

const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  // The browser can look up no name, so it reaches nothing but the server.
  args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"],
});
const [tabs, faults] = [[], []];

/** One person's window. */
export class Tab {
  static async open(url, options = {}) {
    const viewport = { width: 1360, height: 850 };
    const context = await browser.newContext({ viewport, locale: "en-GB", timezoneId: "Asia/Kolkata", ...options });
    const tab = Object.assign(new Tab(), { page: await context.newPage() });
    // This only ends a test that hangs.
    context.setDefaultTimeout(Number(process.env.PATIENCE_MS ?? 120_000));
    tab.page.on("pageerror", (error) => faults.push(error.stack));
    tab.page.on("console", (message) => {
      if (message.type() === "error" && !message.text().startsWith("Failed to load")) faults.push(message.text());
    });
    tabs.push(tab);
    await tab.page.goto(url);
    return tab;
  }

  static async join(link, email, options) {
    const tab = await Tab.open(link, options);
    await tab.fill({ Email: email, Password: PASSWORD });
    await tab.press("Continue");
    await tab.role("heading", "Connect").waitFor();
    return tab;
  }

  role(role, name, within = this.page) {
    return within.getByRole(role, { name, exact: true });
  }

  get dialog() {
    return this.page.getByRole("dialog");
  }

  press(name, within) {
    return this.role("button", name, within).click();
  }

  see(text, within = this.page) {
    return within.getByText(text).filter({ visible: true }).first().waitFor();
  }

  row(name) {
    return this.page.getByRole("row").filter({ has: this.role("cell", name).first() });
  }

  async go(title, database) {
    await this.role("link", title, this.page.getByRole("navigation")).click();
    await this.page.getByRole("heading", { name: title, level: 1 }).waitFor();
    if (database) await this.role("combobox", "Database").selectOption(database);
  }

  async fill(fields, within = this.page) {
    for (const [label, value] of Object.entries(fields)) {
      const field = within.getByLabel(label, { exact: true });
      await ((await field.evaluate(({ tagName }) => tagName)) === "SELECT"
        ? field.selectOption(value)
        : field.fill(value));
    }
  }

  /** Opens a dialog, fills it in and sends it. */
  async submit(opener, fields, within) {
    await this.press(opener, within);
    await this.fill(fields, this.dialog);
    await this.dialog.locator("form button:not([type])").click();
  }

  /** The same, for a dialog that then closes. */
  async act(opener, fields = {}, within) {
    await this.submit(opener, fields, within);
    await this.dialog.waitFor({ state: "detached" });
  }

  /** The same, for one that shows a secret. */
  async obtain(opener, fields, within) {
    await this.submit(opener, fields, within);
    const secret = await this.dialog.locator(".code pre").innerText();
    await this.press("Done");
    return secret;
  }

  async type(sql) {
    await this.role("textbox", "SQL").press("Control+a");
    await this.page.keyboard.press("Backspace");
    await this.page.keyboard.insertText(sql);
  }

  /** Runs it in the editor, and gives the first rows or the error. */
  async run(sql, button = "Run") {
    await this.type(sql);
    const sent = this.page.waitForRequest((request) => request.postData()?.includes(JSON.stringify(sql).slice(1, -1)));
    await this.press(button);
    await sent;
    await this.role("button", "Run").waitFor();
    const [error] = await this.page.getByRole("alert").allInnerTexts();
    return error ?? (await this.cells());
  }

  async cells() {
    await this.page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
    const textsOf = (rows) => rows.slice(1).map((row) => [...row.children].map((cell) => cell.textContent));
    return this.page.getByRole("grid").getByRole("row").evaluateAll(textsOf);
  }

  /** A request with this person's session, as a page could make it. */
  api(method, path, body) {
    return this.page.evaluate(
      async ([method, path, body]) => {
        const headers = { "X-Tarn-CSRF": (await (await fetch("/v1/session")).json()).csrf_token };
        return (await fetch(path, { method, headers, body: body && JSON.stringify(body) })).status;
      },
      [method, path, body],
    );
  }

  async screenshot(name) {
    const folder = process.env.TARN_SCREENSHOTS;
    if (folder) await this.page.screenshot({ path: `${folder}/${name}.png` });
  }
}

/** Fails also if a page has thrown or has broken its content policy. */
export async function story(tell) {
  try {
    await tell(await Tab.join(firstLink, "operator@example.com"));
    assert.deepEqual(faults, []);
  } catch (error) {
    for (const { page } of tabs) console.error(page.url(), await page.locator("main").ariaSnapshot());
    console.error(faults);
    throw error;
  } finally {
    await browser.close();
  }
}
