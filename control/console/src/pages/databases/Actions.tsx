// What can be done to one database.

import type { ReactNode } from "react";

import { change, path } from "../../api/client";
import type { Database } from "../../api/types";
import { Choice, Field, FormButton, type Values } from "../../components/Form";
import { duration, localInput, time } from "../../format";
import { usePlace } from "../../place";

const DAY_SECONDS = 86_400;

const instant = (local: string): string | null => (local ? new Date(local).toISOString() : null);

export function Actions({ database, roles }: { database: Database; roles: string[] }): ReactNode {
  const { api } = usePlace();
  const { name, parent, restore_window_seconds: window } = database;
  const url = api + path`/databases/${name}`;
  const post = (to: string, body?: unknown): Promise<void> => change("POST", to, body);
  const branch = (value: Values): Promise<void> =>
    post(`${api}/databases`, { name: value("name"), parent: name, as_of: instant(value("moment")) });
  const save = async (value: Values): Promise<void> => {
    await change("PATCH", url, {
      owner: value("owner"),
      restore_window_seconds: Math.round(Number(value("days")) * DAY_SECONDS),
    });
  };
  const moment = {
    name: "moment",
    type: "datetime-local",
    step: 1,
    min: localInput(new Date(database.restorable_from)),
  };
  const reach = `In your time zone, from ${time(database.restorable_from)} until now.`;
  return (
    <>
      <FormButton label="Branch" title={`Branch ${name}`} submit="Create branch" look="quiet" onSubmit={branch}>
        <p>A branch is a database of its own that starts with the same data. Nothing is copied.</p>
        <Field label="Name" name="name" required />
        <Field label="As of" hint={`Leave it empty for now. ${reach}`} {...moment} />
      </FormButton>
      <FormButton
        label="Restore"
        title={`Restore ${name}`}
        look="quiet"
        confirm={name}
        onSubmit={(value) => post(`${url}/restore`, { to: instant(value("moment")) })}
      >
        <p>
          The database goes back to that moment, and its connections end. You can undo it by restoring to a moment
          before now.
        </p>
        <Field label="Moment" hint={reach} required {...moment} />
      </FormButton>
      {parent !== null && (
        <FormButton
          label="Reset"
          title={`Reset ${name}`}
          look="quiet"
          confirm={name}
          onSubmit={() => post(`${url}/reset`)}
        >
          <p>
            It becomes as <b>{parent}</b> is now. Its own changes go, and its connections end.
          </p>
        </FormButton>
      )}
      <FormButton label="Suspend" title={`Suspend ${name}`} look="quiet" onSubmit={() => post(`${url}/suspend`)}>
        <p>It goes to sleep now, and the next statement wakes it.</p>
      </FormButton>
      <FormButton label="Settings" title={`Settings of ${name}`} submit="Save" look="quiet" onSubmit={save}>
        <Choice label="Owner" name="owner" options={[...new Set([database.owner, ...roles])]} />
        <Field
          label="Days of history"
          hint="How far back it can be restored. Shortening it gives up the older past for good."
          name="days"
          type="number"
          min={0}
          max={366}
          step="any"
          defaultValue={window / DAY_SECONDS}
          required
        />
      </FormButton>
      <FormButton
        label="Delete"
        title={`Delete ${name}`}
        look="quiet"
        confirm={name}
        onSubmit={() => change("DELETE", url)}
      >
        <p>
          Its connections end.{" "}
          {window > 0
            ? `You can bring it back for ${duration(window)}.`
            : "It keeps no history, so it cannot be brought back."}
        </p>
      </FormButton>
    </>
  );
}
