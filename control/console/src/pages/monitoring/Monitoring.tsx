// Load and latency as they happen, and usage over time. Looking wakes no database.

import { useState, type ReactNode } from "react";

import { useGet } from "../../api/client";
import { useDatabases } from "../../api/databases";
import type { Figures, Usage } from "../../api/types";
import { Chart, type Series } from "../../components/Chart";
import { Card, Page } from "../../components/Page";
import { Await, ErrorNote, Loading } from "../../components/States";
import { Tabs } from "../../components/Tabs";
import { bytes, count, duration } from "../../format";
import { usePlace } from "../../place";
import { useLive, type Sample } from "./samples";

const PERIODS = { "24 hours": "hour", "This month": "day", "12 months": "month" } as const;
type Span = keyof typeof PERIODS;

interface GaugeProps {
  label: string;
  value?: number;
  limit: number | null;
  format: (value: number) => string;
}

function Gauge({ label, value, limit, format }: GaugeProps): ReactNode {
  return (
    <div className="card gauge" role="group" aria-label={label}>
      <small>{label}</small>
      <strong>{value === undefined ? "–" : format(value)}</strong>
      {limit !== null && (
        <meter
          aria-label="Share of the limit"
          value={value ?? 0}
          max={limit}
          low={0.8 * limit}
          high={0.95 * limit}
          optimum={0}
        />
      )}
      <small>{limit === null ? "No limit" : `of ${format(limit)}`}</small>
    </div>
  );
}

export function Monitoring(): ReactNode {
  const { api } = usePlace();
  const { latest, samples, error } = useLive(`${api}/metrics`);
  const [span, setSpan] = useState<Span>("24 hours");
  const usage = useGet<Usage>(`${api}/usage?period=${PERIODS[span]}`, 30_000);
  const storedBytes = useDatabases(api).data?.reduce((sum, { size_bytes }) => sum + size_bytes, 0);
  if (!latest) return <Page title="Monitoring">{error ? <ErrorNote error={error} /> : <Loading />}</Page>;

  const { limits } = latest;
  const line = (label: string, field: keyof Sample): Series => ({
    label,
    values: samples.map((sample) => sample[field]),
  });
  const live = (
    title: string,
    series: Series[],
    format: (value: number) => string,
    limit?: number | null,
  ): ReactNode => (
    <Card title={title}>
      {samples.length < 2 ? (
        <Loading label="Collecting…" />
      ) : (
        <Chart
          label={title}
          x={samples.map(({ time }) => time)}
          axis="time"
          series={series}
          format={format}
          limit={limit}
        />
      )}
    </Card>
  );
  const history = ({ items, total }: Usage): ReactNode => {
    const x = items.map(({ from }) => Date.parse(from) / 1000);
    const of = (label: string, field: Exclude<keyof Figures, "from">): Series => ({
      label,
      values: items.map((item) => item[field]),
    });
    const bars = { x, axis: "time", hasBars: true } as const;
    return (
      <div className="charts">
        <Card title="Storage" actions={<small>{bytes(total.stored_bytes)} now</small>}>
          <Chart
            label="storage"
            x={x}
            axis="time"
            series={[of("Stored", "stored_bytes")]}
            format={bytes}
            limit={limits.max_storage_bytes}
          />
        </Card>
        <Card title="Compute time" actions={<small>{duration(total.compute_seconds)} in all</small>}>
          <Chart label="compute time" {...bars} series={[of("Running", "compute_seconds")]} format={duration} />
        </Card>
        <Card title="Statements" actions={<small>{count(total.statements)} in all</small>}>
          <Chart label="statements" {...bars} series={[of("Statements", "statements")]} />
        </Card>
        <Card title="Rows">
          <Chart label="rows" {...bars} series={[of("Read", "rows_read"), of("Written", "rows_written")]} />
        </Card>
      </div>
    );
  };
  return (
    <Page title="Monitoring" about="All of this tenant's databases. The live charts begin when you open this page.">
      <ErrorNote error={error} />
      <div className="gauges">
        <Gauge label="Connections" value={latest.connections} limit={limits.max_connections} format={count} />
        <Gauge label="Statements a second" value={samples.at(-1)?.statements} limit={limits.max_qps} format={count} />
        <Gauge label="Statement memory" value={latest.memory_bytes} limit={limits.max_memory_bytes} format={bytes} />
        <Gauge label="Stored" value={storedBytes} limit={limits.max_storage_bytes} format={bytes} />
      </div>
      <div className="charts">
        {live("Load", [line("Statements/s", "statements"), line("Errors/s", "errors")], count, limits.max_qps)}
        {live(
          "Latency",
          [line("Median", "median"), line("99th percentile", "slowest"), line("Commit, 99th", "commit")],
          duration,
        )}
        {live("CPU", [line("Of one core", "cores")], (cores) => `${count(cores * 100)}%`)}
        {live("Open connections", [line("Connections", "connections")], count, limits.max_connections)}
      </div>
      <div className="spread">
        <h2>Usage</h2>
        <Tabs label="Span" tabs={Object.keys(PERIODS) as Span[]} chosen={span} onChoose={setSpan} />
      </div>
      <Await loaded={usage}>{history}</Await>
    </Page>
  );
}
