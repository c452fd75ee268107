//! `tarn user`.

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::Subcommand;
use serde_json::{Value, json};

use crate::api::Api;
use crate::output::confirm;

#[derive(Subcommand)]
pub enum Action {
    /// Print a link that admits one person to the console.
    Invite {
        /// What they become in the tenant.
        #[arg(long, value_parser = ["owner", "developer", "viewer"], required_unless_present = "operator")]
        role: Option<String>,
        /// Make them an operator, who owns every tenant.
        #[arg(long, conflicts_with = "role")]
        operator: bool,
        /// A reminder of whom it is for.
        #[arg(long, default_value = "")]
        note: String,
    },
    /// List every user.
    List,
    /// Print a link with which a user sets a new password.
    Reset { email: String },
    /// Delete a user, and end their sessions.
    Delete {
        email: String,
        /// Do not ask.
        #[arg(long, short)]
        yes: bool,
    },
}

impl Action {
    pub fn run(self, api: &Api) -> Result<()> {
        match self {
            Self::Invite { role: Some(role), note, .. } => {
                let new = json!({ "role": role, "note": note });
                print_link(api, api.post(api.tenant_route(&["invitations"])?, &new)?)
            }
            Self::Invite { role: None, note, .. } => {
                print_link(api, api.post(api.route(&["invitations"])?, &json!({ "note": note }))?)
            }
            Self::List => {
                api.print(&api.list(api.route(&["users"])?)?, &["email", "operator", "tenants", "created_at"])
            }
            Self::Reset { email } => {
                print_link(api, api.post(api.route(&["users", &id_of(api, &email)?, "reset"])?, &Value::Null)?)
            }
            Self::Delete { email, yes } => {
                let id = id_of(api, &email)?;
                confirm(&format!("Delete user {email}?"), yes)?;
                api.delete(api.route(&["users", &id])?)
            }
        }
    }
}

fn id_of(api: &Api, email: &str) -> Result<String> {
    let (users, email) = (api.list(api.route(&["users"])?)?, email.trim().to_lowercase());
    let user = users.as_array().into_iter().flatten().find(|user| user["email"] == email);
    Ok(user.and_then(|user| user["id"].as_str()).with_context(|| format!("there is no user {email}"))?.to_owned())
}

fn print_link(api: &Api, mut invitation: Value) -> Result<()> {
    let mut link = api.route(&[])?.join("console/link")?;
    link.set_fragment(invitation["token"].as_str());
    invitation["link"] = link.as_str().into();
    if api.prints_json { api.print(&invitation, &[]) } else { Ok(writeln!(io::stdout(), "{link}")?) }
}
