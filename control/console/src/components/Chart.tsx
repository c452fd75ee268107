// A line or bar chart that follows its container's size and the theme.

import { useEffect, useEffectEvent, useRef, type ReactNode } from "react";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";

import { compact, count } from "../format";
import { useIsDark } from "../theme";

const COLOURS = ["#12a198", "#e0862d", "#7c74e8", "#d4548c", "#4a90d9", "#8a9a2b"];
const LIMIT_COLOUR = "#e0524d";

export interface Series {
  label: string;
  values: (number | null)[];
}

interface Props {
  label: string;
  /** In rising order. Times are seconds since 1970. */
  x: number[];
  /** Or the name of each place, counted from 0. */
  axis: "time" | "number" | string[];
  series: Series[];
  hasBars?: boolean;
  format?: (value: number) => string;
  limit?: number | null;
  height?: number;
}

function timeLabels(_: uPlot, times: number[], __: number, ___: number, stepSeconds: number): string[] {
  const format: Intl.DateTimeFormatOptions =
    stepSeconds >= 86_400 ? { day: "numeric", month: "short" } : { timeStyle: stepSeconds < 60 ? "medium" : "short" };
  return times.map((time) => (Number.isInteger(time) ? new Date(time * 1000).toLocaleString([], format) : ""));
}

function optionsOf(
  { axis, series, hasBars, format, limit }: Props,
  isDark: boolean,
): Omit<uPlot.Options, "width" | "height"> {
  const [stroke, grid] = [isDark ? "#9aa8ab" : "#55656a", { stroke: isDark ? "#263033" : "#e6ebec", width: 1 }];
  const common = { stroke, grid, ticks: { show: false }, font: "12px system-ui, sans-serif" };
  const names = Array.isArray(axis) ? axis : undefined;
  const value = (_: uPlot, amount: number | null): string => (amount === null ? "–" : (format ?? count)(amount));
  const lines = series.map(({ label }, at): uPlot.Series => {
    const colour = COLOURS[at % COLOURS.length];
    // Each series has its own part of a place.
    const share = 0.7 / series.length;
    const place = (plot: uPlot): number => (plot.data[0][1] ?? 1) - (plot.data[0][0] ?? 0);
    const bars = uPlot.paths.bars?.({
      disp: {
        x0: { unit: 1, values: (plot) => Array.from(plot.data[0], (x) => x + (at * share - 0.35) * place(plot)) },
        size: { unit: 1, values: (plot) => [share * place(plot)] },
      },
    });
    if (hasBars) return { label, value, stroke: colour, fill: colour, width: 0, paths: bars, points: { show: false } };
    return { label, value, stroke: colour, fill: series.length === 1 ? `${colour}22` : undefined, width: 2 };
  });
  const padded = (plot: uPlot, least: number, most: number): uPlot.Range.MinMax => {
    const half = ((plot.data[0][1] ?? least + 1) - (plot.data[0][0] ?? least)) / 2;
    return [least - half, most + half];
  };
  return {
    cursor: { drag: { x: false }, y: false },
    scales: {
      x: { time: axis === "time", range: hasBars ? padded : undefined },
      y: { range: (_, least, most) => [Math.min(0, least * 1.1), most > 0 ? most * 1.1 : 1] },
    },
    axes: [
      names
        ? {
            ...common,
            grid: { show: false },
            space: 90,
            incrs: [1, 2, 5, 10, 20, 50, 100, 1e3, 1e4, 1e5],
            values: (_, places) => places.map((place) => names[place]?.slice(0, 14) ?? ""),
          }
        : { ...common, grid: { show: false }, space: 100, ...(axis === "time" && { values: timeLabels }) },
      { ...common, size: 70, values: (_, amounts) => amounts.map((amount) => (format ?? compact)(amount)) },
    ],
    series: [
      { label: axis === "time" ? "Time" : "At", ...(names && { value: (_, place) => names[place] ?? "–" }) },
      ...lines,
      ...(limit ? [{ label: "Limit", value, stroke: LIMIT_COLOUR, dash: [6, 4], points: { show: false } }] : []),
    ],
  };
}

export function Chart(props: Props): ReactNode {
  const { label, x, axis, series, hasBars, limit, height = 180 } = props;
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const isDark = useIsDark();
  const shape = JSON.stringify([axis, series.map((each) => each.label), hasBars, Boolean(limit)]);
  const options = useEffectEvent(() => optionsOf(props, isDark));
  useEffect(() => {
    const element = box.current as HTMLDivElement;
    const made = new uPlot({ ...options(), width: element.clientWidth, height }, undefined, element);
    const observer = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height }));
    observer.observe(element);
    plot.current = made;
    return () => {
      observer.disconnect();
      made.destroy();
    };
  }, [shape, isDark, height]);
  useEffect(() => {
    plot.current?.setData([x, ...series.map(({ values }) => values), ...(limit ? [x.map(() => limit)] : [])]);
  });
  return <div ref={box} className="chart" role="img" aria-label={`Chart of ${label}`} />;
}
