// A result's numbers against one of its columns.

import { useMemo, useState, type ReactNode } from "react";

import { isNumeric, type Column, type Result } from "../../api/sql";
import { Chart } from "../../components/Chart";
import { Check, Choice } from "../../components/Form";
import { Empty } from "../../components/States";

const MAX_BARS = 200;

const isTime = ({ type }: Column): boolean => /^(date|timestamp[^[]*)$/.test(type);

function amount(text: string | null | undefined): number | null {
  return typeof text === "string" && Number.isFinite(Number(text)) ? Number(text) : null;
}

/** A value without an offset is placed in the browser's zone, so that the axis shows it as it is written. */
function seconds(text: string | null | undefined): number | null {
  const iso = text?.length === 10 ? `${text}T00:00` : text?.replace(" ", "T").replace(/([+-]\d\d)$/, "$1:00");
  const parsed = Date.parse(iso ?? "");
  return Number.isNaN(parsed) ? null : parsed / 1000;
}

export function ResultChart({ result: { columns, rows } }: { result: Result }): ReactNode {
  const numeric = columns.flatMap((column, at) => (isNumeric(column) ? [at] : []));
  const [across, setAcross] = useState(
    Math.max(
      0,
      columns.findIndex((column) => !isNumeric(column)),
    ),
  );
  const [drawn, setDrawn] = useState(numeric.slice(-1));
  const column = columns[across] as Column;
  const read = isTime(column) ? seconds : isNumeric(column) ? amount : undefined;
  const [hasBars, setBars] = useState(!read);
  const points = useMemo(() => {
    if (hasBars || !read) return rows.slice(0, hasBars ? MAX_BARS : undefined).map((row, x) => ({ row, x }));
    const placed = rows.map((row) => ({ row, x: read(row[across]) ?? NaN }));
    return placed.filter(({ x }) => !Number.isNaN(x)).sort((one, other) => one.x - other.x);
  }, [rows, across, read, hasBars]);
  if (numeric.length === 0 || rows.length === 0) return <Empty title="A chart needs rows with a column of numbers" />;
  const toggle = (at: number): void =>
    setDrawn(drawn.includes(at) ? drawn.filter((other) => other !== at) : [...drawn, at]);
  return (
    <div className="card scrolls">
      <div className="row bottom">
        <Choice
          label="Kind"
          options={["Line", "Bars"]}
          value={hasBars ? "Bars" : "Line"}
          onChange={(event) => setBars(event.target.value === "Bars")}
        />
        <Choice
          label="Across"
          options={columns.map(({ name }, at) => [String(at), name])}
          value={across}
          onChange={(event) => setAcross(Number(event.target.value))}
        />
        {numeric.map((at) => (
          <Check key={at} label={columns[at]?.name ?? ""} checked={drawn.includes(at)} onChange={() => toggle(at)} />
        ))}
      </div>
      <Chart
        label="the result"
        height={260}
        hasBars={hasBars}
        x={points.map(({ x }) => x)}
        axis={hasBars || !read ? points.map(({ row }) => row[across] ?? "NULL") : isTime(column) ? "time" : "number"}
        series={drawn.map((at) => ({
          label: columns[at]?.name ?? "",
          values: points.map(({ row }) => amount(row[at])),
        }))}
      />
      {points.length < rows.length && (
        <small>
          {hasBars ? `Only the first ${MAX_BARS} rows are drawn.` : `Rows with no finite ${column.name} are left out.`}
        </small>
      )}
    </div>
  );
}
