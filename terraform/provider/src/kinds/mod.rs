//! The kinds of resources.

mod database;
mod key;
mod pool;
mod quota;
mod role;
mod tenant;

use serde_json::Value;

pub use self::database::Database;
pub use self::key::Key;
pub use self::pool::Pool;
pub use self::quota::Quota;
pub use self::role::Role;
pub use self::tenant::Tenant;
use crate::field::{Field, Values, body, text};

const TENANT: Field = Field::text("tenant", "The tenant's name.").required().fixed();

/// Of a field that is required. An empty name is refused by whatever takes it.
fn name<'a>(values: &'a Values, field: &str) -> &'a str {
    text(values, field).unwrap_or_default()
}

/// The route of a resource that has a `name` in one of its tenant's collections.
fn route<'a>(values: &'a Values, collection: &'a str) -> [&'a str; 4] {
    ["tenants", name(values, "tenant"), collection, name(values, "name")]
}

/// A body with those of the fields that the plan changes.
fn changes(state: &Values, plan: &Values, names: &[&str]) -> Value {
    body(plan, &Vec::from_iter(names.iter().copied().filter(|name| state[*name] != plan[*name])))
}

fn password_or_new(plan: &Values) -> Value {
    text(plan, "password").map_or_else(|| format!("{:032x}", rand::random::<u128>()), str::to_owned).into()
}
