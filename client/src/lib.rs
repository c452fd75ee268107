//! The commands that manage a server and run SQL. They are ordinary clients of its HTTP API.
//!
//! Each prints a table, or with `--json` what the API answered. Whatever else it has to say goes to standard error.

mod api;
mod apply;
mod backups;
mod branches;
mod databases;
pub mod endpoint;
mod keys;
mod nodes;
mod output;
mod pools;
mod quotas;
mod selfcheck;
mod sql;
mod tenants;
mod usage;
mod users;

use std::io;

use anyhow::Result;
use clap::{Args, Subcommand};

use crate::api::Api;
pub use crate::api::ApiOptions;
pub use crate::nodes::show_nodes;
pub use crate::selfcheck::{SELFCHECK_HELP, selfcheck};

#[derive(Subcommand)]
pub enum Command {
    /// Manage tenants.
    Tenant(Request<tenants::Action>),
    /// Manage a tenant's databases.
    Db(Request<databases::Action>),
    /// Manage branches of databases.
    Branch(Request<branches::Action>),
    /// Show and set the limits of a tenant or a database.
    Quota(Request<quotas::Action>),
    /// Manage a tenant's API keys.
    Key(Request<keys::Action>),
    /// Manage the console's users.
    User(Request<users::Action>),
    /// Manage a cluster's pools of compute nodes.
    Pool(Request<pools::Action>),
    /// Copy a database, as of one commit, to a folder or another bucket.
    Backup(backups::Backup),
    /// Make a new database of a backup.
    Restore(backups::Restore),
    /// Read a backup through and check it. It needs no server.
    Verify(backups::Verify),
    /// Run SQL over HTTP.
    Sql(sql::Options),
    /// Make a database's collections as a TOML file declares them.
    Apply(apply::Options),
}

#[derive(Args)]
pub struct Request<Action: Subcommand> {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    api: ApiOptions,
}

pub fn run(command: Command) -> Result<()> {
    let outcome = match command {
        Command::Tenant(Request { action, api }) => action.run(&Api::managing(api)?),
        Command::Db(Request { action, api }) => action.run(&Api::managing(api)?),
        Command::Branch(Request { action, api }) => action.run(&Api::managing(api)?),
        Command::Quota(Request { action, api }) => action.run(&Api::managing(api)?),
        Command::Key(Request { action, api }) => action.run(&Api::managing(api)?),
        Command::User(Request { action, api }) => action.run(&Api::managing(api)?),
        Command::Pool(Request { action, api }) => action.run(&Api::managing(api)?),
        Command::Backup(options) => options.run(),
        Command::Restore(options) => options.run(),
        Command::Verify(options) => options.run(),
        Command::Sql(options) => options.run(),
        Command::Apply(options) => options.run(),
    };
    // As in `tarn db list | head`.
    let is_unread = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    outcome.or_else(|error| if is_unread(&error) { Ok(()) } else { Err(error) })
}
