// `EXPLAIN (FORMAT JSON)` as a tree.

import type { ReactNode } from "react";

import { count, duration, plural } from "../../format";

interface Step {
  "Node Type": string;
  "Total Cost"?: number;
  "Plan Rows"?: number;
  "Actual Rows"?: number;
  "Actual Loops"?: number;
  "Actual Total Time"?: number;
  Plans?: Step[];
  [detail: string]: unknown;
}

export interface Explained {
  Plan: Step;
  "Planning Time"?: number;
  "Execution Time"?: number;
}

const FIGURES = /^(Node Type|Plans|Plan Rows|Plan Width|(Startup|Total) Cost|Actual .*)$/;

function weight(step: Step): number {
  const spent = step["Actual Total Time"];
  return spent === undefined ? (step["Total Cost"] ?? 0) : spent * (step["Actual Loops"] ?? 1);
}

export function Plan({ explained }: { explained: Explained }): ReactNode {
  const { Plan: root, "Planning Time": planning = 0, "Execution Time": execution } = explained;
  return (
    <div className="card scrolls plan" role="group" aria-label="Plan" tabIndex={0}>
      <small>
        {execution === undefined
          ? "Estimates. A bar is the cost of a step with its inputs."
          : `Planned in ${duration(planning / 1000)}, and run in ${duration(execution / 1000)}. A bar is the time of a step with its inputs.`}
      </small>
      <ul>
        <Branch step={root} whole={weight(root)} />
      </ul>
    </div>
  );
}

function Branch({ step, whole }: { step: Step; whole: number }): ReactNode {
  const { "Actual Rows": rows, "Actual Loops": loops = 1, "Plan Rows": expected = 0 } = step;
  const details = Object.entries(step).filter(([name]) => !FIGURES.test(name));
  return (
    <li>
      <details open>
        <summary>
          <b>{step["Node Type"]}</b>
          <meter aria-label="Share of the whole" value={weight(step)} max={whole || 1} />
          <small>
            {rows === undefined
              ? `about ${plural(expected, "row")} · cost ${count(weight(step))}`
              : `${plural(rows, "row")} (expected ${count(expected)})${loops > 1 ? ` × ${count(loops)}` : ""}`}
            {step["Actual Total Time"] !== undefined && ` · ${duration(weight(step) / 1000)}`}
          </small>
        </summary>
        {details.map(([name, value]) => (
          <p key={name}>
            <small>{name}</small> <code>{Array.isArray(value) ? value.join(", ") : String(value)}</code>
          </p>
        ))}
        {step.Plans && (
          <ul>
            {step.Plans.map((input, at) => (
              <Branch key={at} step={input} whole={whole} />
            ))}
          </ul>
        )}
      </details>
    </li>
  );
}
