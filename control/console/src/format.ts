// Numbers and times for people.

const round = (value: number): string => value.toLocaleString(undefined, { maximumSignificantDigits: 3 });

export const count = (value: number): string => value.toLocaleString(undefined, { maximumFractionDigits: 1 });

export const compact = (value: number): string =>
  value.toLocaleString(undefined, { notation: "compact", maximumSignificantDigits: 3 });

export const plural = (amount: number, noun: string): string => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export function bytes(value: number): string {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log2(value) / 10)));
  return `${count(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(seconds: number): string {
  if (seconds === 0) return "0 s";
  if (seconds < 1) return `${round(seconds * 1000)} ms`;
  if (seconds < 120) return `${round(seconds)} s`;
  if (seconds < 7200) return `${round(seconds / 60)} min`;
  return seconds < 172_800 ? `${round(seconds / 3600)} h` : `${round(seconds / 86_400)} days`;
}

export const time = (text: string | number): string =>
  new Date(text).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** The value of a `datetime-local` input, to the second. */
export function localInput(date: Date): string {
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

export function newPassword(): string {
  const random = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(random, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
