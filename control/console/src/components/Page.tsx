// The heading of a page, and of one that is about a single database.

import type { ReactNode } from "react";
import { Link, useSearchParams } from "wouter";

import { useList } from "../api/client";
import type { Target } from "../api/sql";
import type { Database } from "../api/types";
import { pageOf, usePlace } from "../place";
import { Empty, Await } from "./States";

interface Heading {
  title: string;
  about?: string;
  actions?: ReactNode;
  /** It is as tall as the window, and its parts scroll. */
  fills?: boolean;
}

export function Page({ title, about, actions, fills, children }: Heading & { children: ReactNode }): ReactNode {
  return (
    <div className={fills ? "page fills" : "page"}>
      <title>{`${title} · Tarn`}</title>
      <div className="spread">
        <div>
          <h1>{title}</h1>
          {about && <p className="muted">{about}</p>}
        </div>
        <div className="row">{actions}</div>
      </div>
      {children}
    </div>
  );
}

export function DatabasePage({
  children,
  ...heading
}: Heading & { children: (target: Target) => ReactNode }): ReactNode {
  const { tenant, api } = usePlace();
  const databases = useList<Database>(`${api}/databases`);
  const [search, setSearch] = useSearchParams();
  const names = databases.data?.map(({ name }) => name) ?? [];
  const memory = `tarn.database.${tenant}`;
  const usual = [sessionStorage.getItem(memory), "postgres"].find((name) => name && names.includes(name));
  // A link to one that is gone must not lead to statements in another.
  const database = search.get("db") ?? usual ?? names[0];
  const choose = (name: string): void => {
    sessionStorage.setItem(memory, name);
    setSearch({ db: name });
  };
  const picker = database !== undefined && (
    <label className="row">
      <span className="muted">Database</span>
      <select aria-label="Database" value={database} onChange={(event) => choose(event.target.value)}>
        {[...new Set([...names, database])].map((name) => (
          <option key={name} value={name}>
            {name}
          </option>
        ))}
      </select>
    </label>
  );
  return (
    <Page {...heading} actions={picker}>
      <Await loaded={databases}>
        {() =>
          database === undefined ? (
            <Empty title="This tenant has no database">
              <Link href={pageOf(tenant, "databases")}>Create one</Link>
            </Empty>
          ) : (
            children({ tenant, database })
          )
        }
      </Await>
    </Page>
  );
}

export function Card({
  title,
  actions,
  children,
}: {
  title: string;
  actions?: ReactNode;
  children: ReactNode;
}): ReactNode {
  return (
    <section className="card" aria-label={title}>
      <div className="spread">
        <h2>{title}</h2>
        {actions}
      </div>
      {children}
    </section>
  );
}
