// How to connect from each kind of client.

import type { Endpoint } from "../../api/types";

export const CLIENTS = ["psql", "Node", "Python", "HTTP"] as const;
export type Client = (typeof CLIENTS)[number];

export interface Login extends Endpoint {
  user: string;
  password: string;
  database: string;
}

const shell = (text: string): string => `'${text.replaceAll("'", `'\\''`)}'`;

export function connectionString({ user, password, host, port, database }: Login): string {
  const [name, secret, path] = [user, password, database].map(encodeURIComponent);
  return `postgresql://${name}:${secret}@${host}:${port}/${path}`;
}

export function snippet(client: Client, login: Login): string {
  const url = connectionString(login);
  switch (client) {
    case "psql":
      return `psql ${shell(url)}`;
    case "Node":
      return `// npm install pg
import pg from "pg";

const pool = new pg.Pool({ connectionString: ${JSON.stringify(url)} });
const { rows } = await pool.query("SELECT now()");
console.log(rows);
await pool.end();`;
    case "Python":
      return `# pip install 'psycopg[binary]'
import psycopg

with psycopg.connect(${JSON.stringify(url)}) as connection:
    print(connection.execute("SELECT now()").fetchall())`;
    case "HTTP":
      return `curl -u ${shell(`${login.user}:${login.password}`)} ${shell(`${location.origin}/v1/query`)} \\
  -d ${shell(JSON.stringify({ database: login.database, sql: "SELECT now()" }))}`;
  }
}
