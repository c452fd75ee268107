// What a script answered: one of its results at a time, as rows or as a chart.

import { Download } from "lucide-react";
import { useState, type ReactNode } from "react";

import type { Result, Transcript } from "../../api/sql";
import { Grid } from "../../components/Grid";
import { Empty } from "../../components/States";
import { Tabs } from "../../components/Tabs";
import { count, plural } from "../../format";
import { downloadCsv } from "./csv";
import { ResultChart } from "./ResultChart";

const VIEWS = ["Rows", "Chart"] as const;
const SHOWN_NOTICES = 50;

function summary({ columns, rows, command, row_count = 0 }: Result): string {
  if (command === undefined) return `Stopped after ${plural(rows.length, "row")}`;
  if (columns.length > 0)
    return rows.length < row_count
      ? `The first ${count(rows.length)} of ${plural(row_count, "row")}`
      : plural(row_count, "row");
  return /^(INSERT|UPDATE|DELETE|MERGE|SELECT)/.test(command)
    ? `${command.split(" ")[0]}: ${plural(row_count, "row")}`
    : command;
}

export function Results({
  transcript: { results, notices },
  hasFailed,
}: {
  transcript: Transcript;
  hasFailed: boolean;
}): ReactNode {
  const lastWithRows = results.findLastIndex(({ columns }) => columns.length > 0);
  const [chosen, setChosen] = useState(lastWithRows < 0 ? results.length - 1 : lastWithRows);
  const [view, setView] = useState<(typeof VIEWS)[number]>("Rows");
  const result = results[chosen];
  const isWhole = result?.rows.length === result?.row_count;
  return (
    <>
      {notices.length > 0 && (
        <div className="note notices" role="log" tabIndex={0}>
          {notices.slice(-SHOWN_NOTICES).map((notice, at) => (
            <p key={at}>{notice}</p>
          ))}
        </div>
      )}
      {hasFailed && results.some(({ command, columns }) => command && columns.length === 0) && (
        <small>The statements before the error are rolled back, unless the script committed them.</small>
      )}
      {!result && !hasFailed && <Empty title="There was no statement to run" />}
      {result && (
        <div className="spread">
          <div className="row">
            {result.columns.length > 0 && <Tabs label="View" tabs={VIEWS} chosen={view} onChoose={setView} />}
            {results.length > 1 ? (
              <select aria-label="Result" value={chosen} onChange={(event) => setChosen(Number(event.target.value))}>
                {results.map((each, at) => (
                  <option key={at} value={at}>
                    {at + 1}. {summary(each)}
                  </option>
                ))}
              </select>
            ) : (
              <span role="status" className="muted">
                {summary(result)}
              </span>
            )}
          </div>
          {result.columns.length > 0 && (
            <button onClick={() => downloadCsv(result)}>
              <Download /> {isWhole ? "Export CSV" : "Export these rows"}
            </button>
          )}
        </div>
      )}
      {result &&
        result.columns.length > 0 &&
        (view === "Rows" ? <Grid key={chosen} result={result} /> : <ResultChart key={chosen} result={result} />)}
    </>
  );
}
