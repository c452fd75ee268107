//! The management API.
//!
//! Every route is behind [`access::admit`], which demands credentials, but for those that give a session in return for
//! a password or a link. A handler gets at a tenant only through an extractor of [`access`], which checks that the
//! caller may.

mod access;
mod activity;
mod audit;
mod backup;
mod cookie;
mod database_quota;
mod databases;
mod endpoint;
mod invitations;
mod keys;
mod nodes;
mod page;
mod pools;
mod quota;
mod restore;
mod roles;
mod session;
mod sql;
mod tenants;
mod usage;
mod users;

use std::sync::Arc;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use axum::{Router, middleware};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tarn_http::{Api, ApiError, MAX_NAME_BYTES};
use tarn_platform::Clock;
use tarn_platform::compute::{Compute, Refusal};
use tarn_platform::control::{ControlError, Tenant};

pub use self::nodes::{Node, NodeRole, NodeState, Service, Topology};
use crate::ControlService;

const MAX_PASSWORD_BYTES: usize = 1024;
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Management {
    pub control: Arc<ControlService>,
    pub compute: Arc<dyn Compute>,
    pub clock: Clock,
    pub operator_token: String,
    pub topology: Arc<dyn Topology>,
    /// Where clients connect, unless their pool has an address. Without it they are sent to a compute node.
    pub pg_address: Option<String>,
    /// Compute's routes.
    pub sql: Router,
}

type State = axum::extract::State<Arc<Management>>;
type Result<T, E = ApiError> = std::result::Result<T, E>;

impl Management {
    pub fn routes(self) -> Api {
        let management = Arc::new(self);
        let admit = middleware::from_fn_with_state(management.clone(), access::admit);
        let see_through = middleware::from_fn(access::see_through);
        let open = Api::default()
            .route("POST /v1/session", "Sign in", session::sign_in)
            .route("GET /v1/link", "Show what a link is for", session::show_link)
            .route("POST /v1/link", "Use a link, and sign in", session::accept_link)
            .finish(|router| router.route_layer(see_through.clone()).with_state(management.clone()));
        // These stop when their client leaves.
        let relayed = Api::default()
            .route("POST /v1/tenants/{tenant}/query", "Run SQL as the tenant's first role", sql::relay)
            .route("POST /v1/tenants/{tenant}/import", "Load a file as the tenant's first role", sql::relay)
            .finish(|router| router.route_layer(admit.clone()).with_state(management.clone()));
        let guard = |router: Router<_>| {
            router.route_layer(see_through.clone()).route_layer(admit.clone()).with_state(management.clone())
        };
        let all = open.merge(relayed).merge(Self::for_tenants().finish(guard)).merge(Self::for_people().finish(guard));
        all.finish(|router| router.route_layer(middleware::map_response(keep_private)))
    }

    fn for_people() -> Api<Arc<Self>> {
        Api::default()
            .route("GET /v1/session", "Show who is signed in", session::show)
            .route("DELETE /v1/session", "Sign out", session::sign_out)
            .route("PUT /v1/session/password", "Change the password, and end other sessions", session::change_password)
            .route("GET /v1/tenants/{tenant}/members", "List the members", users::list_members)
            .route("PATCH /v1/tenants/{tenant}/members/{user}", "Change a member's role", users::change_member)
            .route("DELETE /v1/tenants/{tenant}/members/{user}", "Remove a member", users::remove_member)
            .route("POST /v1/tenants/{tenant}/invitations", "Make a link that admits a member", invitations::create)
            .route("GET /v1/tenants/{tenant}/invitations", "List the open invitations", invitations::list)
            .route("DELETE /v1/tenants/{tenant}/invitations/{invitation}", "Withdraw one", invitations::delete)
            .route("GET /v1/users", "List the users", users::list)
            .route("GET /v1/users/{user}", "Show a user", users::show)
            .route("PATCH /v1/users/{user}", "Make a user an operator, or no longer one", users::change)
            .route("DELETE /v1/users/{user}", "Delete a user", users::delete)
            .route("POST /v1/users/{user}/reset", "Make a link that sets a password", invitations::create_for_password)
            .route("POST /v1/invitations", "Make a link that admits an operator", invitations::create_for_operator)
            .route("GET /v1/invitations", "List the links for operators and passwords", invitations::list_of_operators)
            .route("DELETE /v1/invitations/{invitation}", "Withdraw such a link", invitations::delete_of_operators)
    }

    fn for_tenants() -> Api<Arc<Self>> {
        Api::default()
            .route("POST /v1/tenants", "Create a tenant, with role and database postgres", tenants::create)
            .route("GET /v1/tenants", "List the tenants", tenants::list)
            .route("GET /v1/tenants/{tenant}", "Show a tenant", tenants::show)
            .route("DELETE /v1/tenants/{tenant}", "Erase a tenant and all its databases", tenants::delete)
            .route("GET /v1/tenants/{tenant}/endpoint", "Show where PostgreSQL clients connect", endpoint::show)
            .route("GET /v1/tenants/{tenant}/metrics", "Show what a tenant is doing now", activity::show)
            .route("GET /v1/tenants/{tenant}/quota", "Show the limits that the operator has set", quota::show)
            .route("PUT /v1/tenants/{tenant}/quota", "Set or lift limits", quota::change)
            .route("POST /v1/tenants/{tenant}/databases", "Create a database or a branch", databases::create)
            .route("GET /v1/tenants/{tenant}/databases", "List the databases", databases::list)
            .route("GET /v1/tenants/{tenant}/databases/{database}", "Show a database", databases::show)
            .route("PATCH /v1/tenants/{tenant}/databases/{database}", "Set the owner or the window", databases::change)
            .route("DELETE /v1/tenants/{tenant}/databases/{database}", "Drop a database", databases::delete)
            .route("POST /v1/tenants/{tenant}/databases/{database}/suspend", "Suspend a database", databases::suspend)
            .route("POST /v1/tenants/{tenant}/databases/{database}/restore", "Restore a database", restore::restore)
            .route("POST /v1/tenants/{tenant}/databases/{database}/reset", "Reset a branch", restore::reset)
            .route(
                "GET /v1/tenants/{tenant}/databases/{database}/quota",
                "Show a database's limits",
                database_quota::show,
            )
            .route(
                "PUT /v1/tenants/{tenant}/databases/{database}/quota",
                "Set a database's limits",
                database_quota::change,
            )
            .route("GET /v1/tenants/{tenant}/databases/{database}/usage", "Show a database's usage", usage::of_database)
            .route("POST /v1/tenants/{tenant}/databases/{database}/backup", "Stream a backup", backup::take)
            .route("POST /v1/tenants/{tenant}/databases/{database}/from-backup", "Restore a backup", backup::restore)
            .route("GET /v1/tenants/{tenant}/dropped", "List the databases that can come back", restore::list_dropped)
            .route("DELETE /v1/tenants/{tenant}/dropped/{database}", "Erase a dropped database", restore::purge)
            .route("POST /v1/tenants/{tenant}/roles", "Create a role", roles::create)
            .route("GET /v1/tenants/{tenant}/roles", "List the roles", roles::list)
            .route("GET /v1/tenants/{tenant}/roles/{role}", "Show a role", roles::show)
            .route("PATCH /v1/tenants/{tenant}/roles/{role}", "Change a role or its password", roles::change)
            .route("DELETE /v1/tenants/{tenant}/roles/{role}", "Drop a role", roles::delete)
            .route("POST /v1/tenants/{tenant}/keys", "Create an API key", keys::create)
            .route("GET /v1/tenants/{tenant}/keys", "List the API keys", keys::list)
            .route("GET /v1/tenants/{tenant}/keys/{key}", "Show an API key", keys::show)
            .route("DELETE /v1/tenants/{tenant}/keys/{key}", "Revoke an API key", keys::delete)
            .route("GET /v1/tenants/{tenant}/audit", "List a tenant's changes, newest first", audit::of_tenant)
            .route("GET /v1/audit", "List every tenant's changes, newest first", audit::of_all)
            .route("GET /v1/tenants/{tenant}/usage", "Show a tenant's usage", usage::of_tenant)
            .route("GET /v1/usage", "List every tenant's usage in a month", usage::of_all)
            .route("POST /v1/pools", "Give a tenant a pool of compute nodes", pools::create)
            .route("GET /v1/pools", "List the pools", pools::list)
            .route("GET /v1/pools/{pool}", "Show a pool, its nodes and its usage", pools::show)
            .route("PATCH /v1/pools/{pool}", "Change a pool's policy or address", pools::change)
            .route("DELETE /v1/pools/{pool}", "Return a pool's tenant to the shared pool", pools::delete)
            .route("GET /v1/tenants/{tenant}/pool", "Show a tenant's own pool", pools::of_tenant)
            .route("POST /v1/tenants/{tenant}/move", "Move a tenant to another compute node", pools::move_tenant)
            .route(
                "POST /v1/tenants/{tenant}/databases/{database}/move",
                "Move a database to another of the log's groups",
                nodes::move_database,
            )
            .route("GET /v1/nodes", "List the services", nodes::list)
    }
}

/// Unlike an `Authorization` header, a cookie does not keep an answer out of shared caches.
async fn keep_private(mut response: Response) -> Response {
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// The path of something in one of a tenant's collections.
fn path_in(tenant: &Tenant, collection: &str, name: &str) -> String {
    format!("/v1/tenants/{}/{collection}/{}", tenant.name, utf8_percent_encode(name, ESCAPED_IN_PATHS))
}

fn missing(what: &str, name: &str) -> ApiError {
    ApiError::not_found(format!("{what} \"{name}\" does not exist"))
}

/// No URL can hold `.` or `..` as a name.
fn check_name(name: &str) -> Result<()> {
    if matches!(name, "" | "." | "..") || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        let rule = format!("a name has 1 to {MAX_NAME_BYTES} bytes and no control character, and is not . or ..");
        return Err(ApiError::invalid(rule));
    }
    Ok(())
}

fn check_password(password: &str) -> Result<()> {
    if password.is_empty() || password.len() > MAX_PASSWORD_BYTES || password.contains('\0') {
        return Err(ApiError::invalid(format!("a password has 1 to {MAX_PASSWORD_BYTES} bytes, none of them zero")));
    }
    Ok(())
}

fn format_time(time_us: i64) -> String {
    let nearest = if time_us < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
    jiff::Timestamp::from_microsecond(time_us).unwrap_or(nearest).to_string()
}

/// Microseconds since 1970.
fn parse_time(field: &str, text: &str) -> Result<i64> {
    let invalid = |_| ApiError::invalid(format!("{field} is not a time with an offset, such as 2030-01-31T12:00:00Z"));
    text.parse().map(jiff::Timestamp::as_microsecond).map_err(invalid)
}

fn failed(error: ControlError) -> ApiError {
    refused(Refusal { sqlstate: error.sqlstate().to_owned(), message: error.to_string(), hint: None })
}

fn refused(Refusal { sqlstate, message, hint }: Refusal) -> ApiError {
    let (status, code) = match (&sqlstate[..2], sqlstate.as_str()) {
        (_, "42704" | "3D000") => (StatusCode::NOT_FOUND, "not_found"),
        (_, "42710" | "42P04") => (StatusCode::CONFLICT, "already_exists"),
        ("2B" | "40" | "55", _) => (StatusCode::CONFLICT, "conflict"),
        ("0A" | "22" | "42", _) => (StatusCode::BAD_REQUEST, "invalid_request"),
        ("53" | "54", _) => (StatusCode::CONFLICT, "limit_reached"),
        ("XX", _) => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
    };
    let mut error = ApiError::new(status, code, message);
    error.error.hint = hint;
    error
}

/// For a delete, which succeeds also if another request got there first.
fn unless_gone(outcome: Result<(), ControlError>) -> Result<()> {
    outcome.map_err(failed).or_else(|error| if error.status == StatusCode::NOT_FOUND { Ok(()) } else { Err(error) })
}
