// Rows of a result. Only the cells in view are in the page, so its size does not matter.

import { useVirtualizer } from "@tanstack/react-virtual";
import { ArrowDown, ArrowUp } from "lucide-react";
import { useId, useMemo, useRef, useState, type KeyboardEvent, type ReactNode } from "react";

import { isNumeric, type Result } from "../api/sql";
import { Code } from "./Code";
import { Dialog } from "./Form";

const ROW_PIXELS = 30;
const HEADER_PIXELS = 46;
const LETTER_PIXELS = 8;
const SHOWN_CHARACTERS = 200;

export interface Order {
  column: string;
  isDescending: boolean;
}

interface Props {
  result: Result;
  order?: Order;
  onSort?: (column: string) => void;
  /** On Enter or a double click. Without it, the cell's whole value is shown. */
  onOpen?: (row: number) => void;
}

function widthsOf({ columns, rows }: Result): number[] {
  return columns.map(({ name, type }, at) => {
    const letters = rows.slice(0, 200).map((row) => row[at]?.length ?? 4);
    return Math.min(420, 30 + LETTER_PIXELS * Math.max(name.length + 1, type.length * 0.8, ...letters));
  });
}

export function Grid({ result, order, onSort, onOpen }: Props): ReactNode {
  const { columns, rows } = result;
  const [id, scroller] = [useId(), useRef<HTMLDivElement>(null)];
  const widths = useMemo(() => widthsOf(result), [result]);
  const [[row, column], setCursor] = useState([0, 0] as [number, number]);
  const [isShowing, setShowing] = useState(false);
  const getScrollElement = (): HTMLElement | null => scroller.current;
  const down = useVirtualizer({
    getScrollElement,
    count: rows.length,
    estimateSize: () => ROW_PIXELS,
    paddingStart: HEADER_PIXELS,
    scrollPaddingStart: HEADER_PIXELS,
    overscan: 12,
  });
  const across = useVirtualizer({
    getScrollElement,
    horizontal: true,
    count: columns.length,
    estimateSize: (at) => widths[at] ?? 0,
    overscan: 3,
  });
  const open = (): void => (onOpen ? onOpen(row) : setShowing(true));
  const press = (event: KeyboardEvent): void => {
    if (event.target !== event.currentTarget || rows.length === 0) return;
    const page = Math.floor(event.currentTarget.clientHeight / ROW_PIXELS) - 2;
    const by = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity }[event.key];
    const aside = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (event.key === "Enter") open();
    else if (by ?? aside) {
      const within = (at: number, length: number): number => Math.max(0, Math.min(length - 1, at));
      const next: [number, number] = [
        within(row + (by ?? 0), rows.length),
        within(column + (aside ?? 0), columns.length),
      ];
      setCursor(next);
      down.scrollToIndex(next[0]);
      across.scrollToIndex(next[1]);
    } else return;
    event.preventDefault();
  };
  const [lines, cells] = [down.getVirtualItems(), across.getVirtualItems()];
  const isInView = lines.some(({ index }) => index === row) && cells.some(({ index }) => index === column);
  const kinds = columns.map((each) => (isNumeric(each) ? "number" : ""));
  return (
    <>
      <div
        ref={scroller}
        className="grid"
        role="grid"
        aria-label="Rows"
        aria-rowcount={rows.length + 1}
        aria-colcount={columns.length}
        aria-activedescendant={isInView ? id : undefined}
        tabIndex={0}
        onKeyDown={press}
      >
        <div style={{ height: down.getTotalSize(), width: across.getTotalSize() }}>
          <div role="row" aria-rowindex={1} className="head" style={{ height: HEADER_PIXELS }}>
            {cells.map(({ index, start, size }) => {
              const { name, type } = columns[index] ?? { name: "", type: "" };
              const sort = order?.column === name ? (order.isDescending ? "descending" : "ascending") : undefined;
              const title = (
                <>
                  <span>
                    {name} {sort && (sort === "ascending" ? <ArrowUp /> : <ArrowDown />)}
                  </span>
                  <small>{type}</small>
                </>
              );
              return (
                <div
                  key={index}
                  role="columnheader"
                  aria-colindex={index + 1}
                  aria-sort={sort}
                  className={kinds[index]}
                  style={{ left: start, width: size }}
                >
                  {onSort ? <button onClick={() => onSort(name)}>{title}</button> : title}
                </div>
              );
            })}
          </div>
          {lines.map((line) => (
            <div
              key={line.index}
              role="row"
              aria-rowindex={line.index + 2}
              style={{ top: line.start, height: ROW_PIXELS }}
            >
              {cells.map(({ index, start, size }) => {
                const [value, isCursor] = [rows[line.index]?.[index] ?? null, line.index === row && index === column];
                return (
                  <div
                    key={index}
                    id={isCursor ? id : undefined}
                    role="gridcell"
                    aria-colindex={index + 1}
                    aria-selected={isCursor}
                    className={kinds[index]}
                    style={{ left: start, width: size }}
                    onMouseDown={() => setCursor([line.index, index])}
                    onDoubleClick={open}
                  >
                    {value === null ? <i>NULL</i> : value.slice(0, SHOWN_CHARACTERS)}
                  </div>
                );
              })}
            </div>
          ))}
        </div>
      </div>
      {isShowing && (
        <Dialog title={columns[column]?.name ?? ""} onClose={() => setShowing(false)}>
          <Code label="Value" text={rows[row]?.[column] ?? "NULL"} />
          <div className="row end">
            <button onClick={() => setShowing(false)}>Close</button>
          </div>
        </Dialog>
      )}
    </>
  );
}
