//! Plans, applies, refreshes and imports any kind of resource.
//!
//! What holds data has `deletion_protection`. It is the value in the state that counts, so lifting it and destroying
//! take two applies.

use anyhow::{Context, Result, anyhow, bail};
use async_trait::async_trait;
use serde_json::Value;
use tf_provider::schema::Schema;
use tf_provider::value::{ValueAny, ValueEmpty};
use tf_provider::{AttributePath, Diagnostics, Resource};

use crate::api::{Api, Configured};
use crate::field::{Field, Source, Values, from_json, schema, text};
use crate::report;

pub const ID: Field = Field::text("id", "What `import` takes.").output();
pub const PROTECTION: Field =
    Field::flag("deletion_protection", true, "Refuses to destroy or replace it. The default is true.").remembered();

/// Each request gives the resource as the API shows it, under the fields' names.
#[async_trait]
pub trait Kind: Send + Sync + 'static {
    const ABOUT: &str;
    const FIELDS: &[Field];
    /// The fields whose values, with `/` between them, are the id. Only the last may hold a `/` or be optional.
    const IDENTITY: &[&str];

    /// For what can be refused before a plan. Values may be unknown.
    fn check(&self, _config: &Values) -> Result<()> {
        Ok(())
    }

    async fn create(&self, api: &Api, plan: &Values) -> Result<Value>;

    /// `None` if it is gone.
    async fn read(&self, api: &Api, state: &Values) -> Result<Option<Value>>;

    async fn update(&self, api: &Api, state: &Values, plan: &Values) -> Result<()>;

    async fn delete(&self, api: &Api, state: &Values) -> Result<()>;
}

pub struct Managed<K> {
    pub kind: K,
    pub api: Configured,
}

/// Null says that it is gone.
type State = Option<Values>;
/// Set from an import until the first change, while the state lacks what the server does not give back.
type IsImported = Option<bool>;

impl<K: Kind> Managed<K> {
    fn with_id(mut values: Values) -> Values {
        let parts: Vec<_> = K::IDENTITY.iter().filter_map(|name| text(&values, name)).collect();
        let is_known = K::IDENTITY.iter().all(|name| values[*name] != ValueAny::Unknown);
        let id = if is_known { ValueAny::String(parts.join("/")) } else { ValueAny::Unknown };
        values.insert(ID.name.to_owned(), id);
        values
    }

    fn plan(config: &Values, state: Option<&Values>) -> Values {
        let value = |field: &Field| match (&config[field.name], field.source) {
            (ValueAny::Null, Source::Default(flag)) => ValueAny::Bool(flag),
            (ValueAny::Null, Source::Chosen | Source::Output) => {
                state.map_or(ValueAny::Unknown, |state| state[field.name].clone())
            }
            (given, _) => given.clone(),
        };
        Self::with_id(K::FIELDS.iter().map(|field| (field.name.to_owned(), value(field))).collect())
    }

    async fn refresh(&self, mut state: Values) -> Result<State> {
        let Some(found) = self.kind.read(self.api.get()?, &state).await? else { return Ok(None) };
        for field in K::FIELDS.iter().filter(|field| field.name != ID.name) {
            let value = state.entry(field.name.to_owned()).or_default();
            if let Some(shown) = found.get(field.name).filter(|_| !field.is_remembered || *value == ValueAny::Null) {
                *value = from_json(shown);
            }
        }
        Ok(Some(state))
    }

    fn check_unprotected(state: &Values, deed: &str) -> Result<()> {
        if state.get(PROTECTION.name) == Some(&ValueAny::Bool(true)) {
            let id = text(state, ID.name).unwrap_or_default();
            bail!("{deed} would delete {id} with its data\nIf you mean to, first apply `deletion_protection = false`.");
        }
        Ok(())
    }

    fn from_id(id: &str) -> Result<Values> {
        let default = |field: &Field| match field.source {
            Source::Default(flag) => ValueAny::Bool(flag),
            _ => ValueAny::Null,
        };
        let mut state: Values = K::FIELDS.iter().map(|field| (field.name.to_owned(), default(field))).collect();
        let parts = id.splitn(K::IDENTITY.len(), '/').map(|part| ValueAny::String(part.to_owned()));
        state.extend(K::IDENTITY.iter().map(|name| (*name).to_owned()).zip(parts));
        let is_needed = |field: &&Field| K::IDENTITY.contains(&field.name) && field.source != Source::Null;
        if K::FIELDS.iter().filter(is_needed).any(|field| state[field.name] == ValueAny::Null) {
            bail!("the id is {}", K::IDENTITY.join("/").to_uppercase());
        }
        Ok(Self::with_id(state))
    }
}

#[async_trait]
impl<K: Kind> Resource for Managed<K> {
    type State<'a> = State;
    type PrivateState<'a> = IsImported;
    type ProviderMetaState<'a> = ValueEmpty;

    fn schema(&self, _: &mut Diagnostics) -> Option<Schema> {
        Some(schema(K::ABOUT, K::FIELDS))
    }

    async fn validate<'a>(&self, diagnostics: &mut Diagnostics, config: State) -> Option<()> {
        report(diagnostics, self.kind.check(&config?))
    }

    async fn read<'a>(
        &self,
        diagnostics: &mut Diagnostics,
        state: State,
        is_imported: IsImported,
        _: ValueEmpty,
    ) -> Option<(State, IsImported)> {
        report(diagnostics, self.refresh(state?).await).map(|state| (state, is_imported))
    }

    async fn plan_create<'a>(
        &self,
        _: &mut Diagnostics,
        _: State,
        config: State,
        _: ValueEmpty,
    ) -> Option<(State, IsImported)> {
        Some((Some(Self::plan(&config?, None)), None))
    }

    async fn plan_update<'a>(
        &self,
        diagnostics: &mut Diagnostics,
        state: State,
        _: State,
        config: State,
        is_imported: IsImported,
        _: ValueEmpty,
    ) -> Option<(State, IsImported, Vec<AttributePath>)> {
        let state = state?;
        let plan = Self::plan(&config?, Some(&state));
        let is_adopted =
            |field: &Field| is_imported.is_some() && field.is_remembered && state[field.name] == ValueAny::Null;
        let replaces = |field: &&Field| field.is_fixed && plan[field.name] != state[field.name] && !is_adopted(field);
        let causes: Vec<_> = K::FIELDS.iter().filter(replaces).map(|field| field.name).collect();
        if !causes.is_empty() {
            report(diagnostics, Self::check_unprotected(&state, &format!("changing {}", causes.join(" and "))))?;
        }
        Some((Some(plan), is_imported, causes.into_iter().map(AttributePath::new).collect()))
    }

    async fn plan_destroy<'a>(
        &self,
        diagnostics: &mut Diagnostics,
        state: State,
        is_imported: IsImported,
        _: ValueEmpty,
    ) -> Option<IsImported> {
        report(diagnostics, Self::check_unprotected(&state?, "this")).map(|()| is_imported)
    }

    async fn create<'a>(
        &self,
        diagnostics: &mut Diagnostics,
        plan: State,
        _: State,
        _: IsImported,
        _: ValueEmpty,
    ) -> Option<(State, IsImported)> {
        let mut state = plan?;
        let made = async { self.kind.create(self.api.get()?, &state).await }.await;
        let made = report(diagnostics, made)?;
        for (name, value) in state.iter_mut().filter(|(_, value)| **value == ValueAny::Unknown) {
            *value = from_json(&made[name]);
        }
        Some((Some(Self::with_id(state)), None))
    }

    async fn update<'a>(
        &self,
        diagnostics: &mut Diagnostics,
        state: State,
        plan: State,
        _: State,
        _: IsImported,
        _: ValueEmpty,
    ) -> Option<(State, IsImported)> {
        let (state, plan) = (state?, plan?);
        let outcome = async { self.kind.update(self.api.get()?, &state, &plan).await }.await;
        report(diagnostics, outcome).map(|()| (Some(plan), None))
    }

    /// A tainted resource, or `-replace`, comes here without a plan to destroy.
    async fn destroy<'a>(
        &self,
        diagnostics: &mut Diagnostics,
        state: State,
        _: IsImported,
        _: ValueEmpty,
    ) -> Option<()> {
        let state = state?;
        let outcome = async {
            Self::check_unprotected(&state, "this")?;
            self.kind.delete(self.api.get()?, &state).await
        };
        report(diagnostics, outcome.await)
    }

    async fn import<'a>(&self, diagnostics: &mut Diagnostics, id: String) -> Option<(State, IsImported)> {
        let found = async { self.refresh(Self::from_id(&id)?).await?.ok_or_else(|| anyhow!("it does not exist")) };
        report(diagnostics, found.await.with_context(|| format!("cannot import {id}"))).map(|it| (Some(it), Some(true)))
    }
}
