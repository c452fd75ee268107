// The pages that need no session: signing in, and using a one-time link.

import type { ReactNode } from "react";
import useSWR, { mutate } from "swr";
import { useLocationProperty } from "wouter/use-browser-location";

import { call, SESSION } from "../api/client";
import type { Invitation } from "../api/types";
import { Field, Form, type Values } from "../components/Form";
import { ErrorNote, Loading } from "../components/States";
import logo from "../logo.svg";
import { pageOf } from "../place";

export const NEW_PASSWORD = { type: "password", autoComplete: "new-password", minLength: 10, required: true };

function Entrance({ title, children }: { title: string; children: ReactNode }): ReactNode {
  return (
    <main className="entrance">
      <title>{`${title} · Tarn`}</title>
      <div className="card">
        <img src={logo} alt="" />
        <h1>{title}</h1>
        {children}
      </div>
    </main>
  );
}

const Email = (): ReactNode => (
  <Field label="Email" name="email" inputMode="email" autoComplete="username" autoCapitalize="off" required autoFocus />
);

export function SignIn(): ReactNode {
  const signIn = async (value: Values): Promise<void> => {
    const pair = new TextEncoder().encode(`${value("email")}:${value("password")}`);
    const headers = { Authorization: `Basic ${btoa(String.fromCharCode(...pair))}` };
    await call("POST", SESSION, undefined, { headers });
    // What was loaded for one user must not be shown to the next.
    await mutate((key) => key !== SESSION, undefined);
    await mutate(SESSION);
  };
  return (
    <Entrance title="Sign in to Tarn">
      <Form submit="Sign in" onSubmit={signIn}>
        <Email />
        <Field label="Password" name="password" type="password" autoComplete="current-password" required />
      </Form>
      <small>
        No account yet? Ask an owner for an invitation. On a new server, open the link that it printed, or run{" "}
        <code>tarn user invite --operator</code>.
      </small>
    </Entrance>
  );
}

/** The token is in the fragment, which browsers send to no server and no log. */
export function AcceptLink(): ReactNode {
  const token = useLocationProperty(() => location.hash.slice(1));
  const credentials = { headers: { Authorization: `Bearer ${encodeURIComponent(token)}` } };
  const load = (): Promise<Invitation> => call("GET", "/v1/link", undefined, credentials);
  const { data: link, error } = useSWR<Invitation, Error>(["link", token], load, { revalidateOnFocus: false });
  if (!link) {
    return (
      <Entrance title="Welcome to Tarn">
        {error ? <ErrorNote error={error} /> : <Loading />}
        {error && <a href="/">Sign in</a>}
      </Entrance>
    );
  }
  const accept = async (value: Values): Promise<void> => {
    await call("POST", "/v1/link", { email: value("email"), password: value("password") }, credentials);
    location.replace(link.tenant === null ? "/" : pageOf(link.tenant));
  };
  if (link.kind === "password") {
    return (
      <Entrance title="Set a new password">
        <p className="muted">For {link.note}. It signs you out everywhere else.</p>
        <Form submit="Set password" onSubmit={accept}>
          <Field label="Password" name="password" hint="At least 10 characters." {...NEW_PASSWORD} autoFocus />
        </Form>
      </Entrance>
    );
  }
  return (
    <Entrance title={link.tenant === null ? "Welcome to Tarn" : `Join ${link.tenant}`}>
      <p className="muted">
        {link.role === null ? "This link makes you an operator of this server." : `You are invited as ${link.role}.`}
      </p>
      <Form submit="Continue" onSubmit={accept}>
        <Email />
        <Field
          label="Password"
          name="password"
          hint="Choose one of at least 10 characters, or give your account's."
          {...NEW_PASSWORD}
        />
      </Form>
    </Entrance>
  );
}
