// The first page: from nothing to a connection string that works.

import { useState, type ReactNode } from "react";
import { Link } from "wouter";

import { change, path, useGet, useList } from "../../api/client";
import { runScript, type Target } from "../../api/sql";
import type { Endpoint, Role } from "../../api/types";
import { Code } from "../../components/Code";
import { Choice, Field, FormButton, useAction } from "../../components/Form";
import { Card, DatabasePage } from "../../components/Page";
import { Await, ErrorNote } from "../../components/States";
import { Tabs } from "../../components/Tabs";
import { newPassword } from "../../format";
import { pageOf, usePlace, useUser } from "../../place";
import { saveDraft } from "../sql/history";
import sample from "./sample.sql?raw";
import { CLIENTS, connectionString, snippet, type Client } from "./snippets";

const FIRST_QUERY = `SELECT category, count(*) AS orders, sum(amount) AS revenue
FROM sample.sales
GROUP BY category
ORDER BY revenue DESC;`;

export function Connect(): ReactNode {
  const { api, mayWrite } = usePlace();
  const [roles, endpoint] = [useList<Role>(`${api}/roles`), useGet<Endpoint>(`${api}/endpoint`)];
  return (
    <DatabasePage title="Connect" about="Tarn speaks PostgreSQL's protocol, so your driver works as it is.">
      {(target) => (
        <>
          <Await loaded={roles}>
            {(all) => (
              <Await loaded={endpoint}>
                {(found) => <Steps target={target} roles={all.filter(({ login }) => login)} endpoint={found} />}
              </Await>
            )}
          </Await>
          {mayWrite && <Sample key={target.database} target={target} />}
        </>
      )}
    </DatabasePage>
  );
}

function Steps({ target, roles, endpoint }: { target: Target; roles: Role[]; endpoint: Endpoint }): ReactNode {
  const { api, mayWrite } = usePlace();
  const [role, setRole] = useState((roles.find(({ superuser }) => superuser) ?? roles[0])?.name ?? "");
  const [password, setPassword] = useState("");
  const [client, setClient] = useState<Client>("psql");
  const user = target.tenant === "default" && !role.includes(".") ? role : `${role}.${target.tenant}`;
  const login = { ...endpoint, user, password: password || "PASSWORD", database: target.database };
  const renew = async (): Promise<void> => {
    const made = newPassword();
    await change("PATCH", api + path`/roles/${role}`, { password: made });
    setPassword(made);
  };
  const choose = (name: string): void => {
    setRole(name);
    setPassword("");
  };
  return (
    <>
      <Card title="1. Choose a role">
        <div className="row bottom">
          <Choice
            label="Role"
            options={roles.map(({ name }) => name)}
            value={role}
            onChange={(event) => choose(event.target.value)}
          />
          <Field label="Its password" value={password} onChange={(event) => setPassword(event.target.value)} />
          {mayWrite && (
            <FormButton label="Make a new password" isDangerous onSubmit={renew}>
              <p>
                Applications that use the present password of <b>{role}</b> will no longer be able to connect.
              </p>
            </FormButton>
          )}
        </div>
        <small>
          Tarn keeps only a hash of a password, so it cannot show one. What you type here stays in this page.
        </small>
      </Card>
      <Card title="2. Connect">
        <Code label="Connection string" text={connectionString(login)} />
        <Tabs label="Client" tabs={CLIENTS} chosen={client} onChoose={setClient} />
        <Code label="Snippet" text={snippet(client, login)} />
      </Card>
    </>
  );
}

function Sample({ target }: { target: Target }): ReactNode {
  const [user, [isLoaded, setLoaded]] = [useUser(), useState(false)];
  const load = useAction(async () => {
    await runScript(target, sample, { results: [], notices: [], isCut: false });
    setLoaded(true);
  });
  return (
    <Card title="3. Try it with sample data">
      <p className="muted">
        A small made-up shop with 10,000 orders, in a schema of its own called <code>sample</code>.
      </p>
      <ErrorNote error={load.error} />
      <div className="row">
        {isLoaded ? (
          <>
            <Link
              className="button primary"
              href={pageOf(target.tenant, "sql", target.database)}
              onClick={() => saveDraft(user, target.tenant, FIRST_QUERY)}
            >
              Query it
            </Link>
            <Link className="button" href={pageOf(target.tenant, "tables", target.database)}>
              Browse its tables
            </Link>
          </>
        ) : (
          <button aria-busy={load.isBusy} onClick={() => load.run()}>
            Load sample data
          </button>
        )}
      </div>
    </Card>
  );
}
