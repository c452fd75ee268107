//! Streams a database out as a backup, and makes a database of one.
//!
//! The client does all the reading and writing of buckets, so no request names a path or a host. Both routes are
//! `POST`s, so a key that may only read learns no rows.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{BodyDataStream, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_format::backup::{
    self, Content, Description, Frames, MAX_DESCRIPTION_BYTES, MAX_PART_BYTES, PART_BYTES, Part,
};
use tarn_format::{DatabaseId, TenantId, Versioned};
use tarn_http::{ApiError, Body, Created, Describe, MAX_NAME_BYTES, Operation, Path};
use tarn_platform::Control;
use tarn_platform::compute::Load;
use tarn_platform::control::{
    Actor, ControlError, Database, DatabaseGrant, FIRST_ROLE_OID, Limit, MAX_RESTORE_WINDOW_SECONDS, Setting, Source,
    Tenant,
};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::access::{By, InTenant};
use super::{Management, Result, State, check_name, failed, parse_time, path_in, refused};
use crate::FIRST_OID;
use crate::audit::Deed;

const CONTENT_TYPE: &str = "application/octet-stream";
/// For each tenant. With the size of a part, it bounds their memory.
const MAX_COPIES: usize = 4;
const MAX_ROLES: usize = 10_000;
/// How long a client may neither send nor take anything.
const SILENCE: Duration = Duration::from_secs(300);
/// How long one step of a restore may wait for folds. What cannot be folded would hold on to the archive for ever.
const STEP_TIME: Duration = Duration::from_secs(1800);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewBackup {
    /// A moment inside the restore window, in RFC 3339. The default is now.
    as_of: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct RestoredBackup {
    name: String,
    /// The roles that the tenant did not have. They cannot log in.
    new_roles: Vec<String>,
}

pub(super) async fn take(
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Path(name): Path,
    Body(NewBackup { as_of }): Body<NewBackup>,
) -> Result<Download> {
    let (at_us, now_us) = (as_of.map(|time| parse_time("as_of", &time)).transpose()?, management.clock.wall_us());
    let source = tenant.source(&name, at_us, now_us).map_err(failed)?;
    let stream = management.begin_copy(&tenant, Some(&source)).await?;
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let sending = async {
            management.control.record(&tenant, &by, Deed::new("database.backup", &name)).await.map_err(failed)?;
            management.send(tenant.id, &source.database, at_us.unwrap_or(now_us), stream, &sender).await
        };
        if let Err(error) = sending.await {
            send(&sender, Part { number: 0, content: Content::Failure(error.error.message) }).await.ok();
        }
        management.end_copy(tenant.id, stream, false).await;
    });
    Ok(Download(receiver))
}

pub(super) async fn restore(
    InTenant(tenant): InTenant,
    By(by): By,
    management: State,
    Path(name): Path,
    mut upload: Upload,
) -> Result<Created<RestoredBackup>> {
    check_name(&name)?;
    // As it will be at the end, but before the work.
    Tenant::clone(&tenant).put_database(Database::new(&name, FIRST_ROLE_OID)).map_err(failed)?;
    let stream = management.begin_copy(&tenant, None).await?;
    let outcome = management.receive(&tenant, &name, stream, &mut upload, &by).await;
    management.end_copy(tenant.id, stream, outcome.is_ok()).await;
    let new_roles = outcome?;
    management.control.archive().await.map_err(failed)?;
    Ok(Created(path_in(&tenant, "databases", &name), RestoredBackup { name, new_roles }))
}

impl Management {
    async fn begin_copy(&self, tenant: &Tenant, source: Option<&Source>) -> Result<DatabaseId> {
        self.control.begin_copy(tenant.id, source, MAX_COPIES).await.map_err(failed)?.ok_or_else(|| {
            let message = format!("a tenant can run {MAX_COPIES} backups and restores at a time");
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "limit_reached", message)
        })
    }

    async fn end_copy(&self, tenant: TenantId, stream: DatabaseId, is_kept: bool) {
        if !is_kept {
            self.compute.forget(tenant, stream).await;
        }
        self.control.end_copy(tenant, stream, is_kept).await;
    }

    fn current(&self, tenant: TenantId) -> Result<Arc<Tenant>> {
        self.control.tenant(tenant).ok_or_else(|| failed(ControlError::UnknownTenant))
    }

    async fn send(
        &self,
        tenant: TenantId,
        database: &Database,
        taken_at_us: i64,
        stream: DatabaseId,
        sender: &mpsc::Sender<Bytes>,
    ) -> Result<()> {
        let roles = self.compute.roles_named_in(tenant, stream).await.map_err(refused)?;
        let description = describe(&*self.current(tenant)?, database, roles, taken_at_us);
        // What could not be restored is no backup.
        check(&description)?;
        send(sender, description).await?;
        let (mut number, mut after) = (0, Vec::new());
        loop {
            self.current(tenant)?;
            let (content, last) = self.compute.read_for_backup(tenant, stream, after).await.map_err(refused)?;
            let is_end = matches!(content, Content::End);
            (number, after) = (number + 1, last);
            send(sender, Part { number, content }).await?;
            if is_end {
                return Ok(());
            }
        }
    }

    /// Returns the roles that it created.
    async fn receive(
        &self,
        tenant: &Tenant,
        name: &str,
        id: DatabaseId,
        upload: &mut Upload,
        by: &Actor,
    ) -> Result<Vec<String>> {
        let description: Description = upload.next(MAX_DESCRIPTION_BYTES).await?;
        check(&description)?;
        let roles = self.control.place_roles(tenant.id, description.roles.clone()).await.map_err(failed)?;
        let memory_bytes = tenant.quota().get(Limit::Memory).map_or(MAX_PART_BYTES, |bytes| bytes as usize);
        let load = async |step| {
            self.current(tenant.id)?;
            let stuck = |_| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", "folding makes no progress");
            timeout(STEP_TIME, self.compute.load_backup(tenant.id, id, step)).await.map_err(stuck)?.map_err(refused)
        };
        let (mut has_all_definitions, mut chunk_bytes) = (false, 0);
        for expected in 1.. {
            let Part { number, content } = upload.next(memory_bytes.clamp(2 * PART_BYTES, MAX_PART_BYTES)).await?;
            let step = match content {
                _ if number != expected => return Err(invalid(format_args!("part {expected} is missing"))),
                Content::Definitions(entries) if !has_all_definitions => {
                    load(Load::Definitions(entries, roles.clone())).await?;
                    continue;
                }
                Content::Data(entries) => Load::Data(entries),
                Content::Chunks(entries) => {
                    chunk_bytes += entries.size_bytes() as u64;
                    Load::Chunks(entries, chunk_bytes)
                }
                Content::End => Load::End,
                _ => return Err(invalid(format_args!("part {number} is out of place"))),
            };
            if !std::mem::replace(&mut has_all_definitions, true) {
                load(Load::EndOfDefinitions).await?;
            }
            let is_end = matches!(step, Load::End);
            load(step).await?;
            if is_end {
                break;
            }
        }
        let named = description.roles.iter().filter_map(|(oid, name)| Some((roles[oid], name.clone()?))).collect();
        let database = Database { id, ..entry(name, description, &roles) };
        self.control.adopt(tenant.id, database, named, by).await.map_err(failed)
    }
}

/// `roles` are those that the database's objects name.
fn describe(tenant: &Tenant, database: &Database, roles: Vec<u32>, taken_at_us: i64) -> Description {
    // A dropped database did not keep its roles from being dropped.
    let exists = |role| role < FIRST_OID || tenant.roles.contains_key(&role);
    let owner = if exists(database.owner) { database.owner } else { FIRST_ROLE_OID };
    let grants = database.grants.as_ref().map(|grants| {
        let grants = grants.iter().filter(|grant| exists(grant.grantee));
        grants.map(|grant| [grant.grantee, grant.grantor, grant.privileges, grant.grantable]).collect::<Vec<_>>()
    });
    let granting = grants.iter().flatten().flat_map(|[grantee, grantor, ..]| [*grantee, *grantor]);
    let roles: BTreeSet<_> = roles.into_iter().chain(granting).chain([owner]).collect();
    let named = |oid: &u32| (*oid, tenant.roles.get(oid).map(|role| role.name.clone()));
    Description {
        taken_at_us,
        roles: roles.range(FIRST_OID..).map(named).collect(),
        owner,
        grants,
        settings: database.settings.iter().map(|setting| (setting.name.clone(), setting.value.clone())).collect(),
        comment: database.comment.clone(),
        allow_connections: database.allow_connections,
        is_template: database.is_template,
        connection_limit: database.connection_limit,
        restore_window_seconds: database.restore_window_seconds,
    }
}

fn entry(name: &str, description: Description, roles: &BTreeMap<u32, u32>) -> Database {
    let Description { owner, grants, settings, comment, allow_connections, is_template, .. } = description;
    let place = |role| roles.get(&role).copied().unwrap_or(role);
    let grant = |[grantee, grantor, privileges, grantable]: [u32; 4]| DatabaseGrant {
        grantee: place(grantee),
        grantor: place(grantor),
        privileges,
        grantable,
    };
    Database {
        grants: grants.map(|grants| grants.into_iter().map(grant).collect()),
        settings: settings.into_iter().map(|(name, value)| Setting { in_database: None, name, value }).collect(),
        comment,
        allow_connections,
        is_template,
        connection_limit: description.connection_limit,
        restore_window_seconds: description.restore_window_seconds,
        ..Database::new(name, place(owner))
    }
    .paused()
}

fn check(description: &Description) -> Result<()> {
    let Description { roles, owner, grants, .. } = description;
    if roles.len() > MAX_ROLES || description.seal().len() > MAX_DESCRIPTION_BYTES {
        let limit = format!("a backup holds at most {MAX_ROLES} roles and {MAX_DESCRIPTION_BYTES} bytes of settings");
        return Err(ApiError::invalid(limit));
    }
    let is_name = |name: &String| {
        let is_reserved = name.starts_with("pg_") || ["public", "none"].contains(&name.as_str());
        (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains('\0') && !is_reserved
    };
    let (mut oids, mut names) = (BTreeSet::new(), BTreeSet::new());
    let has_sound_roles = roles.iter().all(|(oid, name)| {
        *oid >= FIRST_OID && oids.insert(*oid) && name.iter().all(|name| is_name(name) && names.insert(name))
    });
    let mut used = grants.iter().flatten().flat_map(|grant| &grant[..2]).chain([owner]);
    if !has_sound_roles || !used.all(|role| *role < FIRST_OID || oids.contains(role)) {
        return Err(invalid("its list of roles is not one that Tarn writes"));
    }
    if description.restore_window_seconds > MAX_RESTORE_WINDOW_SECONDS {
        return Err(invalid("its restore window is too long"));
    }
    Ok(())
}

fn invalid(cause: impl std::fmt::Display) -> ApiError {
    ApiError::invalid(format!("the backup is not valid: {cause}"))
}

async fn send(sender: &mpsc::Sender<Bytes>, message: impl Versioned) -> Result<()> {
    let frame = backup::frame(message.seal());
    drop(message);
    for bytes in frame {
        sender.send_timeout(bytes, SILENCE).await.map_err(|_| ApiError::invalid("the client stopped reading"))?;
    }
    Ok(())
}

pub(super) struct Download(mpsc::Receiver<Bytes>);

impl IntoResponse for Download {
    fn into_response(mut self) -> Response {
        let chunks = futures::stream::poll_fn(move |context| self.0.poll_recv(context)).map(Ok::<_, Infallible>);
        ([(header::CONTENT_TYPE, CONTENT_TYPE)], axum::body::Body::from_stream(chunks)).into_response()
    }
}

impl Describe for Download {
    fn describe(operation: &mut Operation) {
        operation.reply(StatusCode::OK, &[CONTENT_TYPE]);
    }
}

pub(super) struct Upload {
    chunks: BodyDataStream,
    frames: Frames,
}

impl<S: Sync> FromRequest<S> for Upload {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        Ok(Self { chunks: request.into_body().into_data_stream(), frames: Frames::default() })
    }
}

impl Describe for Upload {
    fn describe(operation: &mut Operation) {
        operation.raw_body(CONTENT_TYPE, "A backup, as the route that takes one gave it.");
    }
}

impl Upload {
    async fn next<T: Versioned>(&mut self, max_bytes: usize) -> Result<T> {
        let too_large = |error| ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", error);
        let late = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the backup stopped arriving");
        loop {
            if let Some(sealed) = self.frames.take(max_bytes).map_err(too_large)? {
                return T::unseal(&sealed).map_err(invalid);
            }
            match timeout(SILENCE, self.chunks.next()).await.map_err(late)? {
                Some(Ok(chunk)) => self.frames.push(&chunk),
                _ => return Err(invalid("it ends too soon")),
            }
        }
    }
}
