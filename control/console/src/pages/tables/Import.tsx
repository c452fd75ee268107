// The dialog that imports a file. Its options are the flags of `tarn import`, which the server's messages name.

import { useEffect, useState, type ReactNode } from "react";

import type { Target } from "../../api/sql";
import { Check, Choice, Field, FormDialog, type Values } from "../../components/Form";
import { bytes } from "../../format";
import { MAX_FILE_BYTES, upload, type Progress } from "./upload";

const FORMATS: Partial<Record<string, string>> = { jsonl: "jsonl", ndjson: "jsonl", parquet: "parquet" };
const VALUES = [
  ["encoding", "windows-1252"],
  ["delimiter", ";"],
  ["decimal", "point or comma"],
  ["date-order", "dmy, mdy or ymd"],
  ["time-zone", "Europe/Paris"],
  ["null", "NA"],
  ["unit", "$"],
  ["type", "zip=text"],
  ["skip", "lines before the header"],
  ["header-rows", "0, 1 or 2"],
  ["footer-rows", "0 or 1"],
] as const;
const SWITCHES = [
  "keep-names",
  "ignore-extra-columns",
  "serial-dates",
  "pad-rows",
  "keep-empty-rows",
  "keep-spaces",
  "spreadsheet",
];

export function Import({
  target,
  onImported,
  onClose,
}: {
  target: Target;
  onImported: () => void;
  onClose: () => void;
}): ReactNode {
  const [file, setFile] = useState<File>();
  const [progress, setProgress] = useState<Progress>();
  const [running, setRunning] = useState<AbortController>();
  useEffect(() => () => running?.abort(), [running]);
  const [, stem = "", extension = ""] = /^(.*?)(?:\.([^.]*))?$/.exec(file?.name.toLowerCase() ?? "") ?? [];
  const table = stem.replace(/[^\p{L}\p{N}]+/gu, "_").replace(/^(?=\d)/, "t_");

  const run = async (value: Values): Promise<ReactNode> => {
    if (!file) return;
    if (file.size > MAX_FILE_BYTES)
      throw new Error(`The file is larger than ${bytes(MAX_FILE_BYTES)}. Use tarn import.`);
    const given = ["table", "format", ...VALUES.map(([name]) => name), ...SWITCHES].filter((name) => value(name));
    const options = new URLSearchParams([["database", target.database], ...given.map((name) => [name, value(name)])]);
    const controller = new AbortController();
    setRunning(controller);
    const sent = upload(target.tenant, options, file, controller.signal, setProgress);
    const { messages, warnings } = await sent.finally(() => setProgress(undefined));
    onImported();
    return (
      <div className="stack" role="status">
        {messages.map((message, at) => (
          <p key={at}>{message}</p>
        ))}
        {warnings.map((warning, at) => (
          <p key={at} className="note warning sentence">
            {warning}
          </p>
        ))}
      </div>
    );
  };
  return (
    <FormDialog title="Import a file" submit="Import" onSubmit={run} onClose={onClose}>
      <Field
        label="File"
        type="file"
        hint="CSV, JSON Lines or Parquet, up to 1 GiB. All of it is imported, or none."
        required
        onChange={(event) => setFile(event.target.files?.[0])}
      />
      <div className="pair" key={file?.name}>
        <Field label="Table" name="table" hint="It is created if it does not exist." defaultValue={table} required />
        <Choice
          label="Format"
          name="format"
          options={[
            ["csv", "CSV"],
            ["jsonl", "JSON Lines"],
            ["parquet", "Parquet"],
          ]}
          defaultValue={FORMATS[extension] ?? "csv"}
        />
      </div>
      <details>
        <summary>Options, for when a message asks for one</summary>
        <div className="pair">
          {VALUES.map(([name, example]) => (
            <Field key={name} label={`--${name}`} name={name} placeholder={example} />
          ))}
        </div>
        <div className="pair">
          {SWITCHES.map((name) => (
            <Check key={name} label={`--${name}`} name={name} value="true" />
          ))}
        </div>
      </details>
      {progress && (
        <label className="field">
          {progress.progress}…
          <progress value={progress.total ? progress.done / progress.total : undefined} />
        </label>
      )}
    </FormDialog>
  );
}
