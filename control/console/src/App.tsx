import { lazy, type ReactNode } from "react";
import { Link, Redirect, Route, Switch } from "wouter";

import { path, useSession } from "./api/client";
import { Shell } from "./components/Shell";
import { Empty, ErrorNote, Loading } from "./components/States";
import { Account } from "./pages/Account";
import { Audit } from "./pages/Audit";
import { Connect } from "./pages/connect/Connect";
import { Databases } from "./pages/databases/Databases";
import { AcceptLink, SignIn } from "./pages/Entrance";
import { Events } from "./pages/Events";
import { Keys } from "./pages/Keys";
import { Members } from "./pages/Members";
import { Nodes } from "./pages/operator/Nodes";
import { Tenants } from "./pages/operator/Tenants";
import { Users } from "./pages/operator/Users";
import { Quotas } from "./pages/Quotas";
import { Roles } from "./pages/Roles";
import { SlowQueries } from "./pages/SlowQueries";
import { Tables } from "./pages/tables/Tables";
import { pageOf, PlaceContext, rankIn, UserContext, useUser } from "./place";

const SqlEditor = lazy(async () => ({ default: (await import("./pages/sql/SqlEditor")).SqlEditor }));
const Monitoring = lazy(async () => ({ default: (await import("./pages/monitoring/Monitoring")).Monitoring }));

export function App(): ReactNode {
  return (
    <Switch>
      <Route path="/console/link" component={AcceptLink} />
      <Route component={SignedIn} />
    </Switch>
  );
}

function SignedIn(): ReactNode {
  const { data: session, error, mutate } = useSession();
  if (session === null) return <SignIn />;
  if (!session)
    return <main className="entrance">{error ? <ErrorNote error={error} retry={mutate} /> : <Loading />}</main>;
  const { user } = session;
  const home = user.tenants[0]?.name ?? "default";
  return (
    <UserContext value={user}>
      <Switch>
        <Route path="/console/t/:tenant/*?">{({ tenant }) => <InTenant key={tenant} tenant={tenant} />}</Route>
        <Route path={/^\/(console\/?)?$/}>
          <Redirect to={pageOf(home)} replace />
        </Route>
        <Route>
          <Shell tenant={sessionStorage.getItem("tarn.tenant") ?? home}>
            <Switch>
              <Route path="/console/account" component={Account} />
              <Route path="/console/operator/tenants" component={Tenants} />
              <Route path="/console/operator/users" component={Users} />
              <Route path="/console/operator/nodes" component={Nodes} />
              <Route path="/console/operator/audit">
                <Audit url="/v1/audit" showsTenant />
              </Route>
              <Route component={NotFound} />
            </Switch>
          </Shell>
        </Route>
      </Switch>
    </UserContext>
  );
}

function InTenant({ tenant }: { tenant: string }): ReactNode {
  const rank = rankIn(useUser(), tenant);
  const api = path`/v1/tenants/${tenant}`;
  const at = (page: string): string => `/console/t/:tenant/${page}`;
  return (
    <PlaceContext
      value={{ tenant, api, mayWrite: rank === "owner" || rank === "developer", isOwner: rank === "owner" }}
    >
      <Shell tenant={tenant}>
        <Switch>
          <Route path="/console/t/:tenant" component={Connect} />
          <Route path={at("databases")} component={Databases} />
          <Route path={at("sql")} component={SqlEditor} />
          <Route path={at("tables")} component={Tables} />
          <Route path={at("events")} component={Events} />
          <Route path={at("monitoring")} component={Monitoring} />
          <Route path={at("queries")} component={SlowQueries} />
          <Route path={at("roles")} component={Roles} />
          <Route path={at("keys")} component={Keys} />
          <Route path={at("members")} component={Members} />
          <Route path={at("quotas")} component={Quotas} />
          <Route path={at("audit")}>
            <Audit url={`${api}/audit`} />
          </Route>
          <Route component={NotFound} />
        </Switch>
      </Shell>
    </PlaceContext>
  );
}

function NotFound(): ReactNode {
  return (
    <Empty title="There is no such page">
      <Link href="/">Go to the start</Link>
    </Empty>
  );
}
