// Inserts, changes or deletes one row.

import { useState, type ReactNode } from "react";

import type { Table } from "../../api/schema";
import { query, type Row, type Statement, type Target } from "../../api/sql";
import { Check, FormDialog } from "../../components/Form";
import { insert, remove, update, type Changes } from "./statements";

interface Props {
  target: Target;
  table: Table;
  /** Absent for a new one. */
  row?: Row;
  onSaved: () => Promise<unknown>;
  onClose: () => void;
}

export function RowEditor({ target, table, row, onSaved, onClose }: Props): ReactNode {
  // Only what the user touches is written, so the rest keeps its value or gets its default.
  const [touched, setTouched] = useState(new Map<string, string | null>());
  const [isDeleting, setDeleting] = useState(false);
  const run = async (statement: Statement): Promise<void> => {
    const { row_count } = await query(target, statement);
    await onSaved();
    if (row && row_count === 0) throw new Error("Nothing was saved: the row has changed or gone since it was read.");
  };
  const save = async (): Promise<void> => {
    const changes: Changes = [...touched];
    if (!row) await run(insert(table, changes));
    else if (changes.length > 0) await run(update(table, row, changes));
  };
  if (row && isDeleting) {
    return (
      <FormDialog
        key="delete"
        title="Delete this row?"
        submit="Delete"
        isDangerous
        onSubmit={() => run(remove(table, row))}
        onClose={onClose}
      >
        <p>
          <code>
            {table.columns.flatMap(({ name, isKey }, at) => (isKey ? [`${name} = ${row[at]}`] : [])).join(", ")}
          </code>
        </p>
      </FormDialog>
    );
  }
  return (
    <FormDialog
      title={`${row ? "Edit a row of" : "Insert into"} ${table.name}`}
      submit="Save"
      onSubmit={save}
      onClose={onClose}
    >
      {table.columns.map(({ name, type, isNullable, hasDefault, isGenerated }, at) => {
        const value = touched.has(name) ? touched.get(name) : row?.[at];
        const set = (next: string | null): void => setTouched(new Map(touched).set(name, next));
        const isDefault = value === undefined && (hasDefault || isGenerated);
        const isNull = !isDefault && isNullable && typeof value !== "string";
        return (
          <div className="field" key={name}>
            <div className="spread">
              <span>
                {name} <small>{type}</small>
              </span>
              {isNullable && !isGenerated && (
                <Check
                  label="NULL"
                  aria-label={`${name} is NULL`}
                  checked={isNull}
                  onChange={() => set(isNull ? "" : null)}
                />
              )}
            </div>
            <textarea
              aria-label={name}
              rows={1}
              spellCheck={false}
              disabled={isGenerated}
              placeholder={isDefault ? "DEFAULT" : isNull ? "NULL" : ""}
              value={value ?? ""}
              onChange={(event) => set(event.target.value)}
            />
          </div>
        );
      })}
      {row && (
        <div>
          <button type="button" className="quiet warns" onClick={() => setDeleting(true)}>
            Delete row…
          </button>
        </div>
      )}
    </FormDialog>
  );
}
