// Sends a file to be imported, and follows it.

import { ApiError, csrfHeader, path, refusal, unreachable, type Problem } from "../../api/client";

export const MAX_FILE_BYTES = 2 ** 30;

export interface Progress {
  progress: string;
  done: number;
  total: number | null;
}

export interface Report {
  messages: string[];
  warnings: string[];
}

type Line = Progress | { message: string } | { warning: string } | { error: Problem } | { done: true };

/** Unlike `fetch`, this kind of request tells how much of its body has gone. To abort is to roll back. */
export function upload(
  tenant: string,
  options: URLSearchParams,
  file: File,
  signal: AbortSignal,
  onProgress: (progress: Progress) => void,
): Promise<Report> {
  const request = new XMLHttpRequest();
  const lines = (): Line[] =>
    request.responseText
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line) as Line);
  const outcome = (): Report => {
    if (request.status === 0) throw unreachable();
    if (request.status !== 200) throw refusal(request.status, request.responseText);
    const all = lines();
    const last = all.at(-1);
    if (last && "error" in last) throw new ApiError(last.error);
    if (!last || !("done" in last) || last.done !== true) throw unreachable();
    return {
      messages: all.flatMap((line) => ("message" in line ? [line.message] : [])),
      warnings: all.flatMap((line) => ("warning" in line ? [line.warning] : [])),
    };
  };
  request.open("POST", path`/v1/tenants/${tenant}/import?` + options.toString());
  Object.entries(csrfHeader()).forEach(([name, value]) => request.setRequestHeader(name, value));
  request.upload.onprogress = ({ loaded, total }) => onProgress({ progress: "Uploading", done: loaded, total });
  request.onprogress = () => {
    const latest = request.status === 200 ? lines().findLast((line) => "progress" in line) : undefined;
    if (latest) onProgress(latest);
  };
  signal.addEventListener("abort", () => request.abort());
  const ended = new Promise((resolve) => request.addEventListener("loadend", resolve));
  request.send(file);
  return ended.then(outcome);
}
