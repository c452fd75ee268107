import { useState, type ReactNode } from "react";

import { change, SESSION } from "../api/client";
import { Field, Form, type Values } from "../components/Form";
import { Card, Page } from "../components/Page";
import { useUser } from "../place";
import { NEW_PASSWORD } from "./Entrance";

export function Account(): ReactNode {
  const [changes, setChanges] = useState(0);
  const save = async (value: Values): Promise<void> => {
    await change("PUT", `${SESSION}/password`, { current_password: value("current"), password: value("password") });
    setChanges(changes + 1);
  };
  return (
    <Page title="Your account" about={useUser().email}>
      <div className="narrow">
        <Card title="Password">
          {changes > 0 && (
            <p className="note" role="status">
              Your password is changed, and your other sessions have ended.
            </p>
          )}
          <Form key={changes} submit="Change password" onSubmit={save}>
            <Field label="Current password" name="current" type="password" autoComplete="current-password" required />
            <Field label="New password" name="password" hint="At least 10 characters." {...NEW_PASSWORD} />
          </Form>
        </Card>
      </div>
    </Page>
  );
}
