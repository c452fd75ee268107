// The parts of the HTTP API's answers that the console reads. `/openapi.json` has them all.

export type Rank = "owner" | "developer" | "viewer";

export interface Page<T> {
  items: T[];
  next: string | null;
}

export interface User {
  id: string;
  email: string;
  operator: boolean;
  tenants: { name: string; role: Rank }[];
  created_at: string;
}

export interface Session {
  user: User;
  csrf_token: string;
}

export interface Member {
  id: string;
  email: string;
  role: Rank;
}

export interface Invitation {
  id: string;
  kind: "member" | "operator" | "password";
  tenant: string | null;
  role: Rank | null;
  note: string;
  expires_at: string;
  token?: string;
}

export interface Tenant {
  name: string;
  database_count: number;
  role_count: number;
  pool: string | null;
}

export interface Endpoint {
  host: string;
  port: number;
}

export interface Database {
  name: string;
  owner: string;
  state: "active" | "suspended";
  parent: string | null;
  restore_window_seconds: number;
  restorable_from: string;
  size_bytes: number;
}

export interface DroppedDatabase {
  name: string;
  dropped_at: string;
}

export interface Role {
  name: string;
  has_password: boolean;
  login: boolean;
  superuser: boolean;
  create_database: boolean;
  create_role: boolean;
  connection_limit: number | null;
}

export interface Key {
  id: string;
  name: string;
  scope: "admin" | "read" | "sql";
  role: string | null;
  database: string | null;
  created_at: string;
  expires_at: string | null;
  token?: string;
}

export type Limit =
  | "max_connections"
  | "max_qps"
  | "max_memory_bytes"
  | "max_storage_bytes"
  | "max_statement_ms"
  | "max_vector_dimensions"
  | "max_graph_depth";
export type Quota = Record<Limit, number | null> & { priority?: string };

export interface AuditEvent {
  time: string;
  tenant: string;
  actor: string;
  action: string;
  object: string;
  fields: string[];
}

export interface Histogram {
  counts: number[];
}

export interface DatabaseMetrics {
  name: string;
  size_bytes: number;
  statements: number;
  errors: number;
  compute_seconds: number;
  statement_times: Histogram;
  commit_times: Histogram;
}

export interface Metrics {
  time: string;
  connections: number;
  memory_bytes: number;
  limits: Quota;
  bounds_seconds: number[];
  databases: DatabaseMetrics[];
}

export interface Figures {
  from: string;
  compute_seconds: number;
  statements: number;
  rows_read: number;
  rows_written: number;
  stored_bytes: number;
}

export interface Usage {
  total: Figures;
  items: Figures[];
}

export interface ServiceNode {
  service: string;
  listen: string;
  state: "ready" | "not_ready" | "down";
  role: string;
  zone: string | null;
  votes_in: number[] | null;
  leads: number[] | null;
  trouble: string | null;
}

export interface Pool {
  name: string;
  tenant: string | null;
  address: string | null;
  min_nodes: number;
  max_nodes: number;
  node_count: number;
  load_percent: number;
  trouble: string | null;
}
