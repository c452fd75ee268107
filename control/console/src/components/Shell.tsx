// The frame around every page: the tenant, the navigation and the user.

import {
  Activity,
  Building2,
  Database,
  Gauge,
  KeyRound,
  LogOut,
  Menu,
  Plug,
  ScrollText,
  Server,
  Shield,
  SquareTerminal,
  Table2,
  Timer,
  UserRound,
  Users,
  Webhook,
  X,
  type LucideIcon,
} from "lucide-react";
import { Component, Suspense, useEffect, useState, type ReactNode } from "react";
import { Link, useLocation } from "wouter";

import { call, SESSION } from "../api/client";
import logo from "../logo.svg";
import { forgetHistory } from "../pages/sql/history";
import { pageOf, rankIn, useUser } from "../place";
import { applyTheme, useTheme, type Theme } from "../theme";
import { useAction } from "./Form";
import { ErrorNote, Loading } from "./States";

type Entry = [page: string, label: string, icon: LucideIcon];

const DATA: Entry[] = [
  ["", "Connect", Plug],
  ["databases", "Databases", Database],
  ["sql", "SQL editor", SquareTerminal],
  ["tables", "Tables", Table2],
  ["events", "Events", Webhook],
  ["monitoring", "Monitoring", Activity],
  ["queries", "Slow queries", Timer],
];
const ACCESS: Entry[] = [
  ["roles", "Roles", Shield],
  ["keys", "API keys", KeyRound],
  ["members", "Members", Users],
  ["quotas", "Quotas", Gauge],
  ["audit", "Audit log", ScrollText],
];
const OPERATOR: Entry[] = [
  ["tenants", "Tenants", Building2],
  ["users", "Users", UserRound],
  ["nodes", "Nodes", Server],
  ["audit", "All events", ScrollText],
];

export function Shell({ tenant, children }: { tenant: string; children: ReactNode }): ReactNode {
  const [user, theme, [location, navigate]] = [useUser(), useTheme(), useLocation()];
  const [openAt, setOpenAt] = useState<string>();
  const isOpen = openAt === location;
  const tenants = new Set([...(user.operator ? ["default"] : []), ...user.tenants.map(({ name }) => name), tenant]);
  useEffect(() => sessionStorage.setItem("tarn.tenant", tenant), [tenant]);
  const signOut = useAction(async () => {
    await call("DELETE", SESSION);
    forgetHistory();
    window.location.assign("/");
  });
  const group = (title: string, entries: Entry[], hrefOf: (page: string) => string): ReactNode => (
    <ul aria-label={title}>
      {entries.map(([page, label, Icon]) => (
        <li key={page}>
          <Link
            href={hrefOf(page)}
            aria-current={location === hrefOf(page) && "page"}
            onClick={() => setOpenAt(undefined)}
          >
            <Icon /> {label}
          </Link>
        </li>
      ))}
    </ul>
  );
  return (
    <div className="shell">
      <a className="skip" href="#content">
        Skip to the content
      </a>
      <header className={isOpen ? "side open" : "side"}>
        <div className="brand">
          <img src={logo} alt="" /> Tarn
          <button
            className="quiet"
            aria-label="Menu"
            aria-expanded={isOpen}
            onClick={() => setOpenAt(isOpen ? undefined : location)}
          >
            {isOpen ? <X /> : <Menu />}
          </button>
        </div>
        <nav aria-label="Pages">
          <label className="field">
            <span className="spread">
              Tenant <small>{user.operator ? "operator" : rankIn(user, tenant)}</small>
            </span>
            <select aria-label="Tenant" value={tenant} onChange={(event) => navigate(pageOf(event.target.value))}>
              {[...tenants].map((name) => (
                <option key={name}>{name}</option>
              ))}
            </select>
          </label>
          {group("Data", DATA, (page) => pageOf(tenant, page))}
          {group("Access", ACCESS, (page) => pageOf(tenant, page))}
          {user.operator && group("Operator", OPERATOR, (page) => `/console/operator/${page}`)}
          <div className="account">
            <Link href="/console/account" title="Your account">
              {user.email}
            </Link>
            <div className="row">
              <select aria-label="Theme" value={theme} onChange={(event) => applyTheme(event.target.value as Theme)}>
                <option value="system">System theme</option>
                <option value="light">Light</option>
                <option value="dark">Dark</option>
              </select>
              <button aria-label="Sign out" title="Sign out" onClick={() => signOut.run()}>
                <LogOut />
              </button>
            </div>
            <ErrorNote error={signOut.error} />
          </div>
        </nav>
      </header>
      <main id="content" tabIndex={-1}>
        <Boundary key={location}>
          <Suspense fallback={<Loading />}>{children}</Suspense>
        </Boundary>
      </main>
    </div>
  );
}

/** After an upgrade of the server, a page's code may no longer be there to load. */
class Boundary extends Component<{ children: ReactNode }, { error?: Error }> {
  override state: { error?: Error } = {};

  static getDerivedStateFromError(error: Error): { error: Error } {
    return { error };
  }

  override render(): ReactNode {
    const { error } = this.state;
    return error ? <ErrorNote error={error} retry={() => location.reload()} /> : this.props.children;
  }
}
