// A result as a file for a spreadsheet.

import Papa from "papaparse";

import { isNumeric, type Result } from "../../api/sql";

/** A spreadsheet would run text that starts as a formula does. */
const defuse = (text: string): string => (/^(\s*[=+\-@]|[\t\r])/.test(text) ? `'${text}` : text);

export function downloadCsv({ columns, rows }: Result): void {
  const isNumber = columns.map(isNumeric);
  const cells = rows.map((row) =>
    row.map((value, at) => (value === null || (isNumber[at] && value !== "-Infinity") ? value : defuse(value))),
  );
  // Quotes tell the empty string from NULL, and keep a field whole where a semicolon or a tab also parts fields.
  const quotes = (value: unknown): boolean => value === "" || /[;\t]/.test(String(value));
  const text = Papa.unparse([columns.map(({ name }) => defuse(name)), ...cells], { quotes });
  // Without the byte-order mark, Excel does not read it as UTF-8.
  const file = new Blob([Papa.BYTE_ORDER_MARK, text, "\r\n"], { type: "text/csv" });
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "result.csv" });
  link.click();
  URL.revokeObjectURL(link.href);
}
