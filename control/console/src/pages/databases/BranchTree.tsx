// Which database was branched from which, as a picture.

import type { ReactNode } from "react";

import type { Database } from "../../api/types";
import { bytes, count } from "../../format";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [190, 48, 240, 60];
const MAX_BOXES = 200;
const MAX_LETTERS = 19;

interface Box {
  database: Database;
  x: number;
  y: number;
  parent?: Box;
}

/** A first branch is level with its parent, and each later one has a line of its own. */
function layOut(databases: Database[]): Box[] {
  const [children, boxes] = [Map.groupBy(databases, ({ parent }) => parent), [] as Box[]];
  let line = 0;
  const place = (database: Database, parent?: Box): void => {
    if (boxes.length === MAX_BOXES) return;
    const box = { database, parent, x: parent ? parent.x + ACROSS : 1, y: 1 + line * DOWN };
    boxes.push(box);
    const branches = children.get(database.name) ?? [];
    branches.forEach((branch) => place(branch, box));
    if (branches.length === 0) line += 1;
  };
  children.get(null)?.forEach((root) => place(root));
  return boxes;
}

function shorten(name: string): string {
  return [...name].length > MAX_LETTERS ? `${[...name].slice(0, MAX_LETTERS - 1).join("")}…` : name;
}

export function BranchTree({ databases }: { databases: Database[] }): ReactNode {
  const boxes = layOut(databases);
  const [right, bottom] = [Math.max(...boxes.map(({ x }) => x)), Math.max(...boxes.map(({ y }) => y))];
  return (
    <div className="tree" role="group" aria-label="Branch tree" tabIndex={0}>
      <svg width={right + WIDTH + 1} height={bottom + HEIGHT + 1} role="list">
        {boxes.map(({ database: { name, state, size_bytes }, x, y, parent }) => {
          const [middle, bend] = [y + HEIGHT / 2, x - (ACROSS - WIDTH) / 2];
          const turn = parent && parent.y < y ? `H${bend}V${middle - 12}q0 12 12 12` : "";
          const label = parent ? `${name}, a branch of ${parent.database.name}` : name;
          return (
            <g key={name} role="listitem" aria-label={label}>
              <title>{label}</title>
              {parent && <path d={`M${parent.x + WIDTH} ${parent.y + HEIGHT / 2}${turn}H${x}`} />}
              <rect x={x} y={y} width={WIDTH} height={HEIGHT} rx={8} />
              <circle cx={x + 16} cy={y + 17} r={4} className={state} />
              <text x={x + 28} y={y + 21}>
                {shorten(name)}
              </text>
              <text x={x + 28} y={y + 38} className="detail">
                {state} · {bytes(size_bytes)}
              </text>
            </g>
          );
        })}
      </svg>
      {boxes.length < databases.length && (
        <small>
          The first {MAX_BOXES} of {count(databases.length)}.
        </small>
      )}
    </div>
  );
}
