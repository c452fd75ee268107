//! The management API.
//!
//! Every route is behind [`access::admit`], which demands credentials. A handler gets at a tenant only through
//! [`access::InTenant`], which checks that the caller may.

mod access;
mod audit;
mod backup;
mod database_quota;
mod databases;
mod keys;
mod nodes;
mod page;
mod pools;
mod quota;
mod restore;
mod roles;
mod tenants;
mod usage;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::middleware;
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
}

type State = axum::extract::State<Arc<Management>>;
type Result<T, E = ApiError> = std::result::Result<T, E>;

impl Management {
    pub fn routes(self) -> Api {
        let management = Arc::new(self);
        Api::default()
            .route("POST /v1/tenants", "Create a tenant, with role and database postgres", tenants::create)
            .route("GET /v1/tenants", "List the tenants", tenants::list)
            .route("GET /v1/tenants/{tenant}", "Show a tenant", tenants::show)
            .route("DELETE /v1/tenants/{tenant}", "Erase a tenant and all its databases", tenants::delete)
            .route("GET /v1/tenants/{tenant}/quota", "Show the limits that the operator has set", quota::show)
            .route("PUT /v1/tenants/{tenant}/quota", "Set or lift limits", quota::change)
            .route("POST /v1/tenants/{tenant}/databases", "Create a database or a branch", databases::create)
            .route("GET /v1/tenants/{tenant}/databases", "List the databases", databases::list)
            .route("GET /v1/tenants/{tenant}/databases/{database}", "Show a database", databases::show)
            .route("PATCH /v1/tenants/{tenant}/databases/{database}", "Set the restore window", databases::change)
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
            .route("GET /v1/nodes", "List the services", nodes::list)
            .finish(|router| {
                let admit = middleware::from_fn_with_state(management.clone(), access::admit);
                router.route_layer(admit).with_state(management)
            })
    }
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
