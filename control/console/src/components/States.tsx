// What a page shows while it loads, when it has nothing, and when it fails.

import { CircleAlert } from "lucide-react";
import type { ReactNode } from "react";

import { ApiError } from "../api/client";

export function Loading({ label = "Loading…" }: { label?: string }): ReactNode {
  return (
    <div className="state" role="status">
      <span className="spinner" /> {label}
    </div>
  );
}

export function Empty({ title, children }: { title: string; children?: ReactNode }): ReactNode {
  return (
    <div className="state">
      <strong>{title}</strong>
      {children && <div>{children}</div>}
    </div>
  );
}

export function ErrorNote({ error, retry }: { error?: Error; retry?: () => unknown }): ReactNode {
  if (!error) return null;
  const problem = error instanceof ApiError ? error.problem : undefined;
  const isSqlState = /^[0-9A-Z]{5}$/.test(problem?.code ?? "");
  return (
    <div className="note error" role="alert">
      <CircleAlert />
      <div>
        <p className="sentence">
          {error.message} {isSqlState && <code>{problem?.code}</code>}
        </p>
        {problem?.detail && <p>{problem.detail}</p>}
        {problem?.hint && <p>{problem.hint}</p>}
      </div>
      {retry && <button onClick={() => retry()}>Try again</button>}
    </div>
  );
}

interface AwaitProps<T> {
  loaded: { data?: T; error?: Error; mutate: () => unknown };
  children: (data: T) => ReactNode;
}

/** If a reload fails, what was there stays under the error. */
export function Await<T>({ loaded: { data, error, mutate }, children }: AwaitProps<T>): ReactNode {
  return (
    <>
      <ErrorNote error={error} retry={mutate} />
      {data === undefined ? !error && <Loading /> : children(data)}
    </>
  );
}

export function Badge({ tone, children }: { tone?: "good" | "bad"; children: ReactNode }): ReactNode {
  return <span className={`badge ${tone ?? ""}`}>{children}</span>;
}
