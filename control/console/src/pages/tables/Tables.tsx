import { Eye, Table2, Upload } from "lucide-react";
import { useState, type ReactNode } from "react";
import { useSearchParams } from "wouter";

import { useTables, type Table } from "../../api/schema";
import type { Target } from "../../api/sql";
import { DatabasePage } from "../../components/Page";
import { Await, Empty } from "../../components/States";
import { usePlace } from "../../place";
import { Browser } from "./Browser";
import { Import } from "./Import";

const MAX_LISTED = 500;

const labelOf = ({ schema, name }: Table): string => (schema === "public" ? name : `${schema}.${name}`);

export function Tables(): ReactNode {
  return (
    <DatabasePage title="Tables" fills>
      {(target) => <Chooser key={target.database} target={target} />}
    </DatabasePage>
  );
}

function Chooser({ target }: { target: Target }): ReactNode {
  const [tables, { mayWrite }] = [useTables(target), usePlace()];
  const [params, setParams] = useSearchParams();
  const [search, setSearch] = useState("");
  const [isImporting, setImporting] = useState(false);
  const [imports, setImports] = useState(0);
  const imported = (): void => {
    void tables.mutate();
    setImports((done) => done + 1);
  };
  const importButton = mayWrite && (
    <button onClick={() => setImporting(true)}>
      <Upload /> Import a file
    </button>
  );
  const show = (all: Table[]): ReactNode => {
    const table = all.find(({ quoted }) => quoted === params.get("table")) ?? all[0];
    if (!table) return <Empty title="This database has no tables">{importButton}</Empty>;
    const found = all.filter((each) => labelOf(each).toLowerCase().includes(search.toLowerCase()));
    return (
      <div className="split">
        <div className="stack">
          <input
            type="search"
            aria-label="Search tables"
            placeholder="Search"
            onChange={(event) => setSearch(event.target.value)}
          />
          <ul aria-label="Tables">
            {found.slice(0, MAX_LISTED).map((each) => (
              <li key={each.quoted}>
                <button
                  className="quiet"
                  aria-current={each === table}
                  onClick={() => setParams({ db: target.database, table: each.quoted })}
                >
                  {each.isView ? <Eye /> : <Table2 />} <span>{labelOf(each)}</span>
                </button>
              </li>
            ))}
            {found.length > MAX_LISTED && (
              <li>
                <small>Search to see the rest.</small>
              </li>
            )}
          </ul>
          {importButton}
        </div>
        <Browser key={`${table.quoted} ${imports}`} target={target} table={table} />
      </div>
    );
  };
  return (
    <>
      <Await loaded={tables}>{show}</Await>
      {isImporting && <Import target={target} onImported={imported} onClose={() => setImporting(false)} />}
    </>
  );
}
