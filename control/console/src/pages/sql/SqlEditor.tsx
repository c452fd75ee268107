import { Play, Square } from "lucide-react";
import { useEffect, useRef, useState, type ReactNode } from "react";

import { ApiError } from "../../api/client";
import { useTables } from "../../api/schema";
import { readOnly, runScript, type Target, type Transcript } from "../../api/sql";
import { Dialog } from "../../components/Form";
import { DatabasePage } from "../../components/Page";
import { Empty, ErrorNote, Loading } from "../../components/States";
import { duration, time } from "../../format";
import { usePlace, useUser } from "../../place";
import { Editor, type EditorHandle } from "./Editor";
import { readDraft, readHistory, remember, saveDraft, type Entry } from "./history";
import { Plan, type Explained } from "./Plan";
import { Results } from "./Results";

interface Outcome {
  id: number;
  seconds: number;
  transcript?: Transcript;
  plan?: Explained;
  error?: Error;
}

const CANCELLED = new ApiError({
  code: "cancelled",
  message: "cancelled",
  hint: "What had not been committed by then is rolled back.",
});

export function SqlEditor(): ReactNode {
  return (
    <DatabasePage title="SQL editor" fills>
      {(target) => <Workbench key={target.database} target={target} />}
    </DatabasePage>
  );
}

/** With a prefix, the text is explained and changes nothing. */
async function perform(target: Target, text: string, prefix: string, signal: AbortSignal): Promise<Outcome> {
  const outcome: Outcome = { id: performance.now(), seconds: 0 };
  try {
    if (prefix) {
      const { rows } = await readOnly(target, { sql: prefix + text }, signal);
      [outcome.plan] = JSON.parse(rows[0]?.[0] ?? "[]") as Explained[];
    } else {
      outcome.transcript = { results: [], notices: [], isCut: false };
      await runScript(target, text, outcome.transcript, signal);
    }
  } catch (error) {
    outcome.error = signal.aborted ? CANCELLED : (error as Error);
  }
  return { ...outcome, seconds: (performance.now() - outcome.id) / 1000 };
}

function Workbench({ target }: { target: Target }): ReactNode {
  const [user, { mayWrite }, tables] = [useUser(), usePlace(), useTables(target)];
  const editor = useRef<EditorHandle>(null);
  const [running, setRunning] = useState<AbortController>();
  const [outcome, setOutcome] = useState<Outcome>();
  const [history, setHistory] = useState<Entry[]>();
  useEffect(() => () => running?.abort(), [running]);

  const run = async (prefix = ""): Promise<void> => {
    const excerpt = editor.current?.excerpt();
    if (running || !excerpt?.text.trim()) return;
    const controller = new AbortController();
    setRunning(controller);
    remember(user, target.tenant, target.database, excerpt.text);
    const ended = await perform(target, excerpt.text, prefix, controller.signal);
    const position = ended.error instanceof ApiError ? ended.error.problem.position : undefined;
    editor.current?.mark(excerpt, ended.error?.message, position && Math.max(0, position - prefix.length));
    setOutcome(ended);
    setRunning(undefined);
    if (ended.transcript?.results.some(({ columns }) => columns.length === 0)) void tables.mutate();
  };
  const recall = ({ sql }: Entry): void => {
    setHistory(undefined);
    editor.current?.replace(sql);
  };
  return (
    <>
      <Editor
        ref={editor}
        initial={readDraft(user, target.tenant)}
        tables={tables.data}
        onChange={(text) => saveDraft(user, target.tenant, text)}
        onRun={() => run()}
      />
      <div className="spread">
        <div className="row">
          <button
            className={running ? "danger" : "primary"}
            title="Ctrl+Enter"
            onClick={() => (running ? running.abort() : run())}
          >
            {running ? (
              <>
                <Square /> Cancel
              </>
            ) : (
              <>
                <Play /> Run
              </>
            )}
          </button>
          <button disabled={Boolean(running)} onClick={() => run("EXPLAIN (FORMAT JSON) ")}>
            Explain
          </button>
          <button
            disabled={Boolean(running)}
            title="Runs the query, read-only, and times each step"
            onClick={() => run("EXPLAIN (ANALYZE, FORMAT JSON) ")}
          >
            Analyze
          </button>
          <button onClick={() => setHistory(readHistory(user, target.tenant))}>History</button>
        </div>
        <small>
          {!mayWrite && "As a viewer, you can only read. "}
          {outcome && !running && duration(outcome.seconds)}
        </small>
      </div>
      {running ? <Loading label="Running…" /> : <Shown outcome={outcome} />}
      {history && (
        <Dialog title="History" onClose={() => setHistory(undefined)}>
          {history.length === 0 && <Empty title="Nothing has been run yet" />}
          <ul className="history">
            {history.map((entry) => (
              <li key={entry.sql}>
                <button onClick={() => recall(entry)}>
                  <code>{entry.sql.slice(0, 300)}</code>
                  <small>
                    {entry.database} · {time(entry.time)}
                  </small>
                </button>
              </li>
            ))}
          </ul>
          <div className="row end">
            <button onClick={() => setHistory(undefined)}>Close</button>
          </div>
        </Dialog>
      )}
    </>
  );
}

function Shown({ outcome }: { outcome?: Outcome }): ReactNode {
  if (!outcome) {
    return (
      <Empty title="Ctrl+Enter runs the selection, or everything">
        Each run is a session of its own, and one transaction unless it says otherwise.
      </Empty>
    );
  }
  return (
    <>
      <ErrorNote error={outcome.error} />
      {outcome.plan && <Plan explained={outcome.plan} />}
      {outcome.transcript && (
        <Results key={outcome.id} transcript={outcome.transcript} hasFailed={Boolean(outcome.error)} />
      )}
    </>
  );
}
