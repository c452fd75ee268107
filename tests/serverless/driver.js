// @neondatabase/serverless and Drizzle, unmodified, against tenant acme. Usage: node driver.js HTTP_ADDRESS PASSWORD KEY

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Client, NeonDbError, Pool, neon, neonConfig } from "@neondatabase/serverless";
import { eq, sum } from "drizzle-orm";
import { drizzle as overHttp } from "drizzle-orm/neon-http";
import { drizzle as overWebSocket } from "drizzle-orm/neon-serverless";
import { bigint, jsonb, numeric, pgTable, serial, text, timestamp } from "drizzle-orm/pg-core";
import ws from "ws";

const [address, password, key] = process.argv.slice(2);
Object.assign(neonConfig, {
  fetchEndpoint: `http://${address}/sql`,
  wsProxy: `${address}/v2`,
  useSecureWebSocket: false,
  webSocketConstructor: ws,
});

const urlWith = (secret, host = address) =>
  `postgresql://postgres.acme:${encodeURIComponent(secret)}@${host}/postgres?sslmode=require`;
const url = urlWith(password);
const sql = neon(url);

async function connected(connectionString = url, settings = {}) {
  const client = new Client(connectionString);
  Object.assign(client.neonConfig, settings);
  client.on("error", () => {});
  await client.connect();
  return client;
}

test("values go both ways", async () => {
  const sent = {
    int: 7,
    big: "9007199254740993",
    exact: "0.12345678901234567890123",
    flag: true,
    nothing: null,
    text: 'é "quoted" \\ 🦆',
    list: ["a", null, 'b,"c"'],
    document: { nested: [1, { two: 2 }] },
    bytes: Buffer.from([0, 255, 92]),
    time: new Date("2030-01-31T12:00:00.123Z"),
  };
  const query = `SELECT $1::int AS int, $2::bigint AS big, $3::numeric AS exact, $4::bool AS flag, $5::text AS nothing,
    $6::text AS text, $7::text[] AS list, $8::jsonb AS document, $9::bytea AS bytes, $10::timestamptz AS time`;
  const client = await connected();
  const tunnelled = await client.query(query, Object.values(sent));
  await client.end();
  const fetched = await sql.query(query, Object.values(sent), { fullResults: true });
  assert.deepEqual(fetched.rows, [sent]);
  assert.deepEqual(tunnelled.rows, [sent]);
  assert.deepEqual(fetched.fields, tunnelled.fields.map((field) => ({ ...field })));
});

test("results say what was done, and errors what went wrong", async () => {
  const full = neon(url, { fullResults: true, arrayMode: true });
  const brief = ({ command, rowCount, rows }) => [command, rowCount, rows];
  assert.deepEqual(brief(await full`CREATE TABLE t (n int PRIMARY KEY)`), ["CREATE", null, []]);
  assert.deepEqual(brief(await full`INSERT INTO t VALUES (${1}), (${2})`), ["INSERT", 2, []]);
  assert.deepEqual(brief(await full`DELETE FROM t WHERE n = ${2} RETURNING n, n`), ["DELETE", 1, [[2, 2]]]);
  await assert.rejects(sql`INSERT INTO t VALUES (1)`, NeonDbError);
  await assert.rejects(sql`INSERT INTO t VALUES (1)`, {
    code: "23505",
    detail: "Key (n)=(1) already exists.",
    table: "t",
    constraint: "t_pkey",
  });
  await assert.rejects(sql`SELECT absent`, { code: "42703", position: "8" });
  await assert.rejects(neon(urlWith("wrong"))`SELECT 1`, { code: "28P01" });
  await assert.rejects(neon(url.replace("/postgres?", "/absent?"))`SELECT 1`, { code: "3D000" });
});

test("a batch is one transaction, with the options asked for", async () => {
  await sql`CREATE TABLE batch (n int PRIMARY KEY)`;
  const insert = () => sql`INSERT INTO batch VALUES (1)`;
  await assert.rejects(sql.transaction([insert(), insert()]), { code: "23505" });
  await assert.rejects(sql.transaction([insert()], { readOnly: true }), { code: "25006" });
  const options = { isolationLevel: "Serializable", readOnly: true, deferrable: true };
  const queries = [sql`SHOW transaction_isolation`, sql`SHOW transaction_deferrable`, sql`TABLE batch`];
  assert.deepEqual(await sql.transaction(queries, options), [
    [{ transaction_isolation: "serializable" }],
    [{ transaction_deferrable: "on" }],
    [],
  ]);
});

test("the connection string carries settings, and authToken an API key", async () => {
  const tuned = neon(`${url}&options=-c%20search_path%3Dshop&application_name=till`);
  const settings = await tuned`SELECT current_setting('search_path') AS a, current_setting('application_name') AS b`;
  assert.deepEqual(settings, [{ a: "shop", b: "till" }]);
  const keyed = (authToken) => neon(`postgresql://anyone@${address}/postgres`, { authToken })`SELECT current_user AS me`;
  assert.deepEqual(await keyed(key), [{ me: "postgres" }]);
  await assert.rejects(keyed(`${key}0`), { code: "28000" });
});

test("a WebSocket is a whole session, whether or not the login is pipelined", async () => {
  for (const pipelineConnect of ["password", false]) {
    const client = await connected(url, { pipelineConnect });
    await client.query("CREATE TEMP TABLE mine (n int); LISTEN news");
    const notified = once(client, "notification");
    await sql`NOTIFY news, 'hello'`;
    assert.equal((await notified)[0].payload, "hello");
    const large = "x".repeat(3_000_000);
    assert.equal((await client.query("SELECT $1::text AS large", [large])).rows[0].large, large);
    await client.end();
  }
});

test("a WebSocket runs nothing for a wrong password", async () => {
  const client = new Client(urlWith("wrong"));
  client.on("error", () => {});
  const [login, query] = await Promise.allSettled([client.connect(), client.query("CREATE TABLE intruder ()")]);
  assert.equal(query.status, "rejected");
  assert.ok([login, query].some(({ reason }) => reason?.code === "28P01"));
  assert.deepEqual(await sql`SELECT to_regclass('intruder') AS found`, [{ found: null }]);
});

test("a WebSocket that closes stops its statement", async () => {
  const sleepers = async () => (await sql`SELECT FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(600)'`).length;
  const client = await connected();
  client.query("SELECT pg_sleep(600)").catch(() => {});
  while ((await sleepers()) === 0) await sleep(10);
  client.connection.stream.ws.terminate();
  while ((await sleepers()) === 1) await sleep(10);
});

test("the host in the connection string is not dialled", async () => {
  let calls = 0;
  const decoy = createServer((socket) => socket.end(String(++calls))).listen(0, "127.0.0.1");
  await once(decoy, "listening");
  const elsewhere = urlWith(password, `127.0.0.1:${decoy.address().port}`);
  const client = await connected(elsewhere);
  assert.match(client.connection.stream.ws.url, new RegExp(`address=127.0.0.1:${decoy.address().port}`));
  assert.equal((await client.query("SELECT 1")).rowCount, 1);
  assert.equal((await neon(elsewhere)`SELECT 1`).length, 1);
  await client.end();
  decoy.close();
  assert.equal(calls, 0);
});

test("Drizzle runs on both", async () => {
  const orders = pgTable("orders", {
    id: serial().primaryKey(),
    customer: text().notNull(),
    total: numeric({ precision: 30, scale: 2 }),
    serial: bigint({ mode: "bigint" }),
    extra: jsonb(),
    placed: timestamp({ withTimezone: true }),
  });
  await sql`CREATE TABLE orders (id serial PRIMARY KEY, customer text NOT NULL, total numeric(30, 2), serial bigint,
    extra jsonb, placed timestamptz)`;
  const pool = new Pool({ connectionString: url, max: 4 });
  const [fetched, tunnelled] = [overHttp(sql, { schema: { orders } }), overWebSocket(pool, { schema: { orders } })];
  const order = { customer: "Ada", total: "12345678901234567890.12", serial: 2n ** 62n + 1n, extra: { gift: true } };
  const [stored] = await fetched.insert(orders).values({ ...order, placed: new Date(1e12) }).returning();
  assert.deepEqual(stored, { id: 1, ...order, placed: new Date(1e12) });
  assert.deepEqual(await tunnelled.query.orders.findFirst({ where: eq(orders.id, 1) }), stored);

  await assert.rejects(
    tunnelled.transaction(async (transaction) => {
      await transaction.delete(orders);
      transaction.rollback();
    }),
  );
  const add = (transaction) => transaction.insert(orders).values({ customer: "Bo", total: "1.00" });
  await Promise.all(Array.from({ length: 8 }, () => tunnelled.transaction(add)));
  const [, totals] = await fetched.batch([add(fetched), fetched.select({ total: sum(orders.total) }).from(orders)]);
  assert.deepEqual(totals, [{ total: "12345678901234567899.12" }]);
  await pool.end();
});
