// Turns the server's running totals into rates and percentiles.

import { useEffect, useState } from "react";

import { call } from "../../api/client";
import type { DatabaseMetrics, Histogram, Metrics } from "../../api/types";

const INTERVAL_MS = 2000;
const MAX_SAMPLES = 300;

/** What happened between two readings. A time is null if nothing was timed. */
export interface Sample {
  time: number;
  statements: number;
  errors: number;
  cores: number;
  connections: number;
  median: number | null;
  slowest: number | null;
  commit: number | null;
}

/** Placed evenly within its bucket. What is beyond the last bound counts as that bound. */
function percentile(counts: number[], bounds: number[], share: number): number | null {
  let rank = share * counts.reduce((sum, each) => sum + each, 0);
  for (const [at, count] of counts.entries()) {
    const low = bounds[at - 1] ?? 0;
    if (count > 0 && rank <= count) return low + (((bounds[at] ?? low) - low) * rank) / count;
    rank -= count;
  }
  return null;
}

function between(before: Metrics, after: Metrics): Sample {
  const [time, bounds] = [Date.parse(after.time) / 1000, after.bounds_seconds];
  const earlier = new Map(before.databases.map((database) => [database.name, database]));
  const growth = (read: (database: DatabaseMetrics) => number): number =>
    after.databases.reduce((sum, database) => {
      // One that has slept or moved counts from zero again.
      const then = earlier.get(database.name);
      return sum + Math.max(0, read(database) - (then && then.statements <= database.statements ? read(then) : 0));
    }, 0);
  const rate = (read: (database: DatabaseMetrics) => number): number =>
    growth(read) / (time - Date.parse(before.time) / 1000);
  const counts = (read: (database: DatabaseMetrics) => Histogram): number[] =>
    [...bounds, Infinity].map((_, at) => growth((database) => read(database).counts[at] ?? 0));
  const times = counts((database) => database.statement_times);
  return {
    time,
    statements: rate((database) => database.statements),
    errors: rate((database) => database.errors),
    cores: rate((database) => database.compute_seconds),
    connections: after.connections,
    median: percentile(times, bounds, 0.5),
    slowest: percentile(times, bounds, 0.99),
    commit: percentile(
      counts((database) => database.commit_times),
      bounds,
      0.99,
    ),
  };
}

export interface Live {
  latest?: Metrics;
  samples: Sample[];
  error?: Error;
}

export function useLive(url: string): Live {
  const [live, setLive] = useState<Live>({ samples: [] });
  useEffect(() => {
    const controller = new AbortController();
    let timer: number | undefined;
    const read = async (): Promise<void> => {
      try {
        const now = await call<Metrics>("GET", url, undefined, { signal: controller.signal });
        setLive(({ latest, samples }) => ({
          latest: now,
          samples: latest ? [...samples, between(latest, now)].slice(-MAX_SAMPLES) : samples,
        }));
      } catch (error) {
        if (!controller.signal.aborted) setLive((before) => ({ ...before, error: error as Error }));
      }
      if (!controller.signal.aborted) timer = window.setTimeout(read, INTERVAL_MS);
    };
    void read();
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [url]);
  return live;
}
