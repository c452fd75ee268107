//! Creates and alters sequences, including those of serial and identity columns.

use tarn_sql::ast::{self, NodeEnum, NodeExt, ObjectType};
use tarn_sql::bind::resolve_type;
use tarn_sql::catalog::*;
use tarn_txn::{LockMode, SequenceState};
use tarn_types::{Oid, Result, Type, oid};

use super::ddl::{Ddl, given};
use super::options::Named;
use super::target::{no_such_column, unsupported_for};

fn limits(ty: Oid) -> Option<(i64, i64)> {
    match ty {
        oid::INT2 => Some((i16::MIN.into(), i16::MAX.into())),
        oid::INT4 => Some((i32::MIN.into(), i32::MAX.into())),
        oid::INT8 => Some((i64::MIN, i64::MAX)),
        _ => None,
    }
}

fn require_within(what: &str, value: i64, sequence: &Sequence) -> Result<()> {
    if value < sequence.min {
        bail!(INVALID_PARAMETER_VALUE, "{what} value ({value}) cannot be less than MINVALUE ({})", sequence.min);
    }
    if value > sequence.max {
        bail!(INVALID_PARAMETER_VALUE, "{what} value ({value}) cannot be greater than MAXVALUE ({})", sequence.max);
    }
    Ok(())
}

impl Ddl<'_> {
    /// Applies options to an old definition, or to the defaults. `column_type` overrides `AS`.
    fn sequence_definition(
        &self,
        options: &Named,
        old: Option<Sequence>,
        column_type: Option<Oid>,
    ) -> Result<Sequence> {
        let written_type = match options.node("as") {
            Some(_) if column_type.is_some() => bail!(SYNTAX_ERROR, "conflicting or redundant options"),
            Some(NodeEnum::TypeName(name)) => Some(resolve_type(&self.cx, name)?.oid),
            _ => None,
        };
        let ty = column_type.or(written_type).or(old.map(|old| old.ty)).unwrap_or(oid::INT8);
        let Some((least, most)) = limits(ty) else {
            let subject = if column_type.is_some() { "identity column" } else { "sequence" };
            bail!(INVALID_PARAMETER_VALUE, "{subject} type must be smallint, integer, or bigint");
        };
        let increment = options.integer("increment")?.or(old.map(|old| old.increment)).unwrap_or(1);
        if increment == 0 {
            bail!(INVALID_PARAMETER_VALUE, "INCREMENT must not be zero");
        }
        // A bound that was its type's own moves with the type.
        let old_limits = old.and_then(|old| limits(old.ty)).unwrap_or((least, most));
        let kept_min = old.map(|old| if old.min == old_limits.0 { least } else { old.min });
        let kept_max = old.map(|old| if old.max == old_limits.1 { most } else { old.max });
        let bound = |name: &str, kept: Option<i64>, default: i64| -> Result<i64> {
            let value = options.integer(name)?.or(kept.filter(|_| options.get(name).is_none())).unwrap_or(default);
            if !(least..=most).contains(&value) {
                let (name, ty) = (name.to_uppercase(), self.type_name(ty));
                bail!(INVALID_PARAMETER_VALUE, "{name} ({value}) is out of range for sequence data type {ty}");
            }
            Ok(value)
        };
        let max = bound("maxvalue", kept_max, if increment > 0 { most } else { -1 })?;
        let min = bound("minvalue", kept_min, if increment > 0 { 1 } else { least })?;
        if min >= max {
            bail!(INVALID_PARAMETER_VALUE, "MINVALUE ({min}) must be less than MAXVALUE ({max})");
        }
        let start =
            options.integer("start")?.or(old.map(|old| old.start)).unwrap_or(if increment > 0 { min } else { max });
        let cache = options.integer("cache")?.or(old.map(|old| old.cache)).unwrap_or(1);
        if cache <= 0 {
            bail!(INVALID_PARAMETER_VALUE, "CACHE ({cache}) must be greater than zero");
        }
        let cycle = options.flag("cycle")?.or(old.map(|old| old.cycle)).unwrap_or(false);
        let sequence =
            Sequence { ty, start, increment, min, max, cache, cycle, owned_by: old.and_then(|old| old.owned_by) };
        require_within("START", start, &sequence)?;
        Ok(sequence)
    }

    fn new_sequence(&self, name: &str, schema: Oid, sequence: Sequence) -> Result<Relation> {
        let columns = [(1, "last_value", oid::INT8), (2, "log_cnt", oid::INT8), (3, "is_called", oid::BOOL)];
        let columns = columns
            .map(|(attribute, name, ty)| Column { not_null: true, ..Column::new(attribute, name, Type::of(ty)) });
        Ok(Relation {
            header: self.new_header(name, schema, Securable::Sequence)?,
            kind: RelationKind::Sequence,
            columns: columns.into(),
            storage: self.transaction.create_storage(schema == TEMP_SCHEMA),
            sequence: Some(sequence),
            ..Relation::default()
        })
    }

    pub fn create_sequence(&mut self, statement: &ast::CreateSeqStmt) -> Result<()> {
        let range = given(&statement.sequence)?;
        let schema = self.relation_schema(range)?;
        if !self.claim_relation_name(schema, &range.relname, statement.if_not_exists)? {
            return Ok(());
        }
        let options = plain_options(&statement.options)?;
        let mut relation =
            self.new_sequence(&range.relname, schema, self.sequence_definition(&options, None, None)?)?;
        relation.unlogged = range.relpersistence == "u";
        self.apply_restart(&relation, &options, None)?;
        self.apply_owned_by(&mut relation, &options)?;
        self.put(relation)
    }

    pub fn create_column_sequence(&mut self, table: &Relation, column: &Column, options: &[ast::Node]) -> Result<Oid> {
        let options = Named::new(options)?;
        let definition = self.sequence_definition(&options, None, Some(column.ty.oid))?;
        let written_name = ast::names(options.items("sequence_name")).pop();
        let mut relation = self.column_sequence(table, column, written_name, definition)?;
        relation.unlogged = options.get("unlogged").is_some() || table.unlogged && options.get("logged").is_none();
        self.apply_restart(&relation, &options, None)?;
        let oid = relation.oid;
        self.put(relation).map(|()| oid)
    }

    /// A new sequence for a column, defined as another is.
    pub fn copy_sequence(&mut self, table: &Relation, column: &Column, model: Oid) -> Result<Oid> {
        let relation = self.column_sequence(table, column, None, *given(&self.relation(model)?.sequence)?)?;
        let oid = relation.oid;
        self.put(relation).map(|()| oid)
    }

    fn column_sequence(
        &self,
        table: &Relation,
        column: &Column,
        name: Option<&str>,
        definition: Sequence,
    ) -> Result<Relation> {
        let name = name.map_or_else(|| self.relation_name(table, &[&column.name], "seq"), Into::into);
        let owned_by = Some((table.oid, column.attribute));
        let mut relation = self.new_sequence(&name, table.schema, Sequence { owned_by, ..definition })?;
        (relation.owner, relation.acl) =
            (table.owner, self.initial_grants(table.owner, table.schema, Securable::Sequence));
        Ok(relation)
    }

    pub fn alter_sequence(&mut self, statement: &ast::AlterSeqStmt) -> Result<()> {
        let (range, kind) = (given(&statement.sequence)?, ObjectType::ObjectSequence);
        match self.lock_altered(range, kind, LockMode::ShareRowExclusive, statement.missing_ok)? {
            Some((oid, _)) => self.change_sequence(oid, &plain_options(&statement.options)?, None),
            None => Ok(()),
        }
    }

    /// The sequence moves to new storage, so that a rollback brings its old position back too.
    pub fn change_sequence(&mut self, oid: Oid, options: &Named, column_type: Option<Oid>) -> Result<()> {
        self.lock(oid, LockMode::ShareRowExclusive)?;
        let mut relation = self.open(oid)?;
        let old = *given(&relation.sequence)?;
        relation.sequence = Some(self.sequence_definition(options, Some(old), column_type)?);
        if column_type.is_some() || options.names().any(|name| name != "owned_by") {
            let unused = SequenceState { last_value: old.start, is_called: false };
            let state = self.transaction.sequence_state(relation.storage)?.unwrap_or(unused);
            self.retire(relation.storage);
            relation.storage = self.new_storage(&relation);
            self.apply_restart(&relation, options, Some(state))?;
        }
        self.apply_owned_by(&mut relation, options)?;
        self.put(relation)
    }

    fn apply_restart(&self, relation: &Relation, options: &Named, current: Option<SequenceState>) -> Result<()> {
        let sequence = given(&relation.sequence)?;
        let last_value = options.integer("restart")?.unwrap_or(sequence.start);
        let restarted = options.get("restart").map(|_| SequenceState { last_value, is_called: false });
        if let Some(state) = restarted.or(current) {
            require_within("RESTART", state.last_value, sequence)?;
            self.transaction.set_sequence(relation.storage, state)?;
        }
        Ok(())
    }

    /// Takes a sequence back to its start.
    pub fn restart_sequence(&mut self, oid: Oid) -> Result<()> {
        self.lock(oid, LockMode::AccessExclusive)?;
        self.renew_storage(oid)
    }

    fn apply_owned_by(&mut self, relation: &mut Relation, options: &Named) -> Result<()> {
        let owned_by = match options.items("owned_by") {
            [] => return Ok(()),
            [word] if word.text() == Some("none") => None,
            [_] => {
                return Err(err!(SYNTAX_ERROR, "invalid OWNED BY option")
                    .hint("Specify OWNED BY table.column or OWNED BY NONE."));
            }
            [table @ .., column] => {
                let name = Name::from_nodes(&self.cx, table)?;
                let (oid, table) = self.lock_class(name, LockMode::AccessShare, &|_, _, _| Ok(()))?;
                if oid != table.oid
                    || !matches!(table.kind, RelationKind::Table | RelationKind::View | RelationKind::System)
                {
                    return Err(err!(WRONG_OBJECT_TYPE, "sequence cannot be owned by relation \"{}\"", name.name)
                        .detail(unsupported_for(&table)));
                }
                if table.owner != relation.owner {
                    bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "sequence must have same owner as table it is linked to");
                }
                if table.schema != relation.schema {
                    bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "sequence must be in same schema as table it is linked to");
                }
                let name = column.text().unwrap_or_default();
                Some((oid, table.column_named(name).ok_or_else(|| no_such_column(&table, name))?.attribute))
            }
        };
        if self.identity_of(relation).is_some() {
            bail!(FEATURE_NOT_SUPPORTED, "cannot change ownership of identity sequence");
        }
        relation.sequence.iter_mut().for_each(|sequence| sequence.owned_by = owned_by);
        Ok(())
    }

    /// The identity column that a sequence belongs to.
    pub fn identity_of(&self, sequence: &Relation) -> Option<Address> {
        let (table, attribute) = sequence.sequence?.owned_by?;
        let identity = self.catalog.find_relation(table)?.column(attribute).identity?;
        (identity.sequence == sequence.oid).then_some(Address::column(table, attribute))
    }

    /// The sequences that are dropped with a table.
    pub fn owned_sequences(&self, table: Oid) -> Vec<Oid> {
        let dependents = self.catalog.dependents(table).filter_map(Object::as_relation);
        let is_owned = |sequence: Sequence| sequence.owned_by.is_some_and(|owner| owner.0 == table);
        dependents.filter(|relation| relation.sequence.is_some_and(is_owned)).map(|relation| relation.oid).collect()
    }
}

fn plain_options(options: &[ast::Node]) -> Result<Named<'_>> {
    Named::new(options)?.allow_only(&[
        "as",
        "cache",
        "cycle",
        "increment",
        "maxvalue",
        "minvalue",
        "owned_by",
        "restart",
        "start",
    ])
}
