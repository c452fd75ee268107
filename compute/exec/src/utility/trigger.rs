//! Creates triggers and switches them on and off. A partitioned table's row triggers are copied to its partitions.

use tarn_sql::ast::{self, NodeExt};
use tarn_sql::bind::{Binder, Clause};
use tarn_sql::builtin::registry;
use tarn_sql::catalog::*;
use tarn_sql::expr::{Expr, Field};
use tarn_txn::LockMode;
use tarn_types::{Error, Oid, Result, Type, oid};

use super::constraint::require_free_name;
use super::ddl::{Ddl, given};
use super::partition::{translate, translate_attributes};
use super::target::{find_part, no_such_column, unsupported_for};
use crate::access;
use crate::functions::functions_named;

/// The parser's bits for a trigger's moment and events.
const BEFORE: i32 = 1 << 1;
const INSTEAD: i32 = 1 << 6;
const EVENTS: [(i32, TriggerEvent); 4] = [
    (1 << 2, TriggerEvent::Insert),
    (1 << 3, TriggerEvent::Delete),
    (1 << 4, TriggerEvent::Update),
    (1 << 5, TriggerEvent::Truncate),
];

fn check_placement(table: &Relation, trigger: &Trigger, has_condition: bool) -> Result<()> {
    let (instead, truncates) =
        (trigger.moment == TriggerMoment::InsteadOf, trigger.events.contains(&TriggerEvent::Truncate));
    let misplaced = match table.kind {
        RelationKind::Table => instead.then_some("Tables cannot have INSTEAD OF triggers."),
        RelationKind::View if truncates => Some("Views cannot have TRUNCATE triggers."),
        RelationKind::View => {
            (!instead && trigger.for_each_row).then_some("Views cannot have row-level BEFORE or AFTER triggers.")
        }
        RelationKind::System => {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{}\" is a system catalog", table.name)
        }
        _ => {
            return Err(err!(WRONG_OBJECT_TYPE, "relation \"{}\" cannot have triggers", table.name)
                .detail(unsupported_for(table)));
        }
    };
    if let Some(detail) = misplaced {
        return Err(err!(WRONG_OBJECT_TYPE, "\"{}\" is a {}", table.name, table.noun()).detail(detail));
    }
    if truncates && trigger.for_each_row {
        bail!(FEATURE_NOT_SUPPORTED, "TRUNCATE FOR EACH ROW triggers are not supported");
    }
    if instead && (!trigger.for_each_row || has_condition || !trigger.columns.is_empty()) {
        bail!(
            FEATURE_NOT_SUPPORTED,
            "INSTEAD OF triggers must be FOR EACH ROW, without a WHEN condition or column list"
        );
    }
    Ok(())
}

fn name_transition(table: &Relation, trigger: &mut Trigger, written: &ast::TriggerTransition) -> Result<()> {
    use TriggerEvent::*;
    let is_partitioned = table.partition_key.is_some() || table.partition_of.is_some();
    if !written.is_table {
        return Err(Error::unsupported("naming a row variable in REFERENCING"));
    }
    if table.kind == RelationKind::View {
        return Err(err!(WRONG_OBJECT_TYPE, "\"{}\" is a view", table.name)
            .detail("Triggers on views cannot have transition tables."));
    }
    if trigger.for_each_row && is_partitioned {
        return Err(Error::unsupported("a row trigger with transition tables on a partition or partitioned table"));
    }
    if trigger.moment != TriggerMoment::After {
        bail!(INVALID_OBJECT_DEFINITION, "transition table name can only be specified for an AFTER trigger");
    }
    let (&[event @ (Insert | Update | Delete)], []) = (&trigger.events[..], &trigger.columns[..]) else {
        return Err(Error::unsupported("a transition table for TRUNCATE, several events or a column list"));
    };
    let (name, which, impossible) =
        if written.is_new { (&mut trigger.new_table, "NEW", Delete) } else { (&mut trigger.old_table, "OLD", Insert) };
    if event == impossible || name.replace(written.name.as_str().into()).is_some() {
        bail!(INVALID_OBJECT_DEFINITION, "{which} TABLE can be specified once, for an event that has such rows");
    }
    if trigger.old_table == trigger.new_table {
        bail!(INVALID_OBJECT_DEFINITION, "OLD TABLE name and NEW TABLE name cannot be the same");
    }
    Ok(())
}

/// Whether a condition reads a generated column of `NEW`.
fn reads_generated(expr: &Expr, table: &Relation) -> bool {
    match expr {
        Expr::Field(field) if matches!(field.record, Expr::Param(1, _)) => {
            table.column(field.attribute).generated.is_some()
        }
        Expr::Param(1, _) => table.live_columns().any(|column| column.generated.is_some()),
        other => {
            let mut found = false;
            other.each_child(&mut |child| found |= reads_generated(child, table));
            found
        }
    }
}

impl Ddl<'_> {
    pub fn create_trigger(&mut self, statement: &ast::CreateTrigStmt) -> Result<()> {
        let allowed = |ddl: &Self, object: &Object| access::require(ddl, object, Privileges::TRIGGER);
        let table = self.lock_checked(given(&statement.relation)?, LockMode::ShareRowExclusive, &allowed)?;
        let mut trigger = Trigger {
            oid: self.new_oid()?,
            name: statement.trigname.as_str().into(),
            routine: 0,
            arguments: ast::names(&statement.args).into_iter().map(str::to_owned).collect(),
            moment: match statement.timing {
                BEFORE => TriggerMoment::Before,
                INSTEAD => TriggerMoment::InsteadOf,
                _ => TriggerMoment::After,
            },
            for_each_row: statement.row,
            events: EVENTS.iter().filter(|(bit, _)| statement.events & bit != 0).map(|(_, event)| *event).collect(),
            columns: Vec::new(),
            condition: None,
            old_table: None,
            new_table: None,
            constraint: statement
                .isconstraint
                .then_some(Timing { deferrable: statement.deferrable, initially_deferred: statement.initdeferred }),
            enabled: TriggerEnabled::Origin,
            parent: None,
            comment: None,
        };
        for name in ast::names(&statement.columns) {
            let attribute = table.column_named(name).ok_or_else(|| no_such_column(&table, name))?.attribute;
            if trigger.columns.contains(&attribute) {
                bail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
            }
            trigger.columns.push(attribute);
        }
        check_placement(&table, &trigger, statement.when_clause.is_some())?;
        if let Some(referenced) = &statement.constrrel {
            lookup_relation(&self.cx, referenced)?;
        }
        nodes!(TriggerTransition, statement.transition_rels)
            .try_for_each(|written| name_transition(&table, &mut trigger, written))?;
        trigger.condition =
            statement.when_clause.get().map(|node| self.bind_when(&table, &trigger, node)).transpose()?;
        trigger.routine = self.trigger_function(Name::from_nodes(&self.cx, &statement.funcname)?)?;
        self.install_trigger(table.oid, trigger, statement.replace)
    }

    fn trigger_function(&self, name: Name) -> Result<Oid> {
        let Some((function, _)) = functions_named(self, name)?.into_iter().find(|(_, inputs)| inputs.is_empty()) else {
            bail!(UNDEFINED_FUNCTION, "function {name}() does not exist");
        };
        match self.catalog.object(function) {
            Some(object @ Object::Routine(routine)) if routine.returns == oid::TRIGGER => {
                access::require(self, object, Privileges::EXECUTE).map(|()| function)
            }
            None if registry().by_oid(function).is_some_and(|builtin| builtin.returns == oid::TRIGGER) => Ok(function),
            _ => bail!(INVALID_OBJECT_DEFINITION, "function {name} must return type trigger"),
        }
    }

    fn bind_when(&self, table: &Relation, trigger: &Trigger, node: &ast::NodeEnum) -> Result<Expr> {
        let mut binder = Binder::new(&self.cx);
        for (parameter, name) in [(0, "old"), (1, "new")] {
            let row = Expr::Param(parameter, Type::of(table.row_type));
            let field =
                |c: &Column| Field { record: row.clone(), attribute: c.attribute, name: c.name.clone(), ty: c.ty };
            let columns =
                table.live_columns().map(|column| (column.name.clone(), Expr::Field(Box::new(field(column)))));
            binder = binder.with_names(name, row.clone(), columns);
        }
        let condition = binder.condition(node, Clause::TriggerWhen, "WHEN")?;
        for (parameter, row, event) in [(0, "OLD", TriggerEvent::Insert), (1, "NEW", TriggerEvent::Delete)] {
            let is_used = condition.contains(&mut |expr| matches!(expr, Expr::Param(used, _) if *used == parameter));
            if is_used && (!trigger.for_each_row || trigger.events.contains(&event)) {
                bail!(INVALID_OBJECT_DEFINITION, "this trigger's WHEN condition cannot reference {row} values");
            }
        }
        if trigger.moment == TriggerMoment::Before && reads_generated(&condition, table) {
            bail!(INVALID_OBJECT_DEFINITION, "BEFORE trigger's WHEN condition cannot reference NEW generated columns");
        }
        Ok(condition)
    }

    fn install_trigger(&mut self, oid: Oid, mut trigger: Trigger, replace: bool) -> Result<()> {
        let mut table = self.open(oid)?;
        if let Some(old) = table.triggers.iter().find(|old| old.name == trigger.name) {
            if !replace || old.constraint.is_some() || old.parent.is_some() && trigger.parent.is_none() {
                bail!(DUPLICATE_OBJECT, "trigger \"{}\" for relation \"{}\" already exists", trigger.name, table.name);
            }
            (trigger.oid, trigger.comment) = (old.oid, old.comment.clone());
        }
        if trigger.constraint.is_some() {
            require_free_name(&table, &trigger.name)?;
        }
        table.triggers.retain(|old| old.oid != trigger.oid);
        table.triggers.push(trigger.clone());
        table.triggers.sort_by(|left, right| left.name.cmp(&right.name));
        self.put(table.clone())?;
        for partition in
            self.lock_partitions(oid, LockMode::ShareRowExclusive)?.into_iter().filter(|_| trigger.for_each_row)
        {
            access::require(self, &Object::Relation(self.relation(partition)?), Privileges::TRIGGER)?;
            self.install_trigger(partition, self.translate_trigger(&table, &trigger, partition)?, replace)?;
        }
        Ok(())
    }

    fn translate_trigger(&self, parent: &Relation, trigger: &Trigger, partition: Oid) -> Result<Trigger> {
        let partition = self.relation(partition)?;
        Ok(Trigger {
            oid: self.new_oid()?,
            columns: translate_attributes(&trigger.columns, parent, &partition),
            condition: trigger.condition.as_ref().map(|condition| translate(condition, parent, &partition)),
            parent: Some(trigger.oid),
            comment: None,
            ..trigger.clone()
        })
    }

    pub fn inherit_trigger(&mut self, parent: &Relation, trigger: &Trigger, partition: Oid) -> Result<()> {
        self.install_trigger(partition, self.translate_trigger(parent, trigger, partition)?, false)
    }

    /// Changes a trigger and, unless `recurse` is false, its copies.
    pub fn edit_trigger(
        &mut self,
        table: Oid,
        trigger: Oid,
        recurse: bool,
        change: &dyn Fn(&mut Trigger),
    ) -> Result<()> {
        let mut changed = vec![trigger];
        for member in self.members(table, recurse)? {
            self.edit(member, |member| {
                for own in &mut member.triggers {
                    if own.oid == trigger || own.parent.is_some_and(|parent| changed.contains(&parent)) {
                        changed.push(own.oid);
                        change(own);
                    }
                }
                member.triggers.sort_by(|left, right| left.name.cmp(&right.name));
            })?;
        }
        Ok(())
    }

    /// One trigger, or without a name all of them.
    pub fn enable_triggers(
        &mut self,
        table: &Relation,
        name: Option<&str>,
        enabled: TriggerEnabled,
        recurse: bool,
    ) -> Result<()> {
        let triggers = match name {
            Some(name) => vec![find_part(table, ast::ObjectType::ObjectTrigger, name)?.oid],
            None => table.triggers.iter().map(|trigger| trigger.oid).collect(),
        };
        triggers
            .into_iter()
            .try_for_each(|oid| self.edit_trigger(table.oid, oid, recurse, &|trigger| trigger.enabled = enabled))
    }

    /// `ALL` also covers the checks and actions of foreign keys.
    pub fn enable_all_triggers(&mut self, table: &Relation, enabled: bool, recurse: bool) -> Result<()> {
        let has_keys =
            table.foreign_keys().next().is_some() || self.catalog.foreign_keys_to(table.oid).next().is_some();
        if has_keys && !self.is_superuser() {
            bail!(
                INSUFFICIENT_PRIVILEGE,
                "permission denied: only a superuser can switch the foreign keys of \"{}\"",
                table.name
            );
        }
        for member in self.members(table.oid, recurse)? {
            self.edit(member, |member| member.foreign_keys_disabled = has_keys && !enabled)?;
        }
        self.enable_triggers(table, None, if enabled { TriggerEnabled::Origin } else { TriggerEnabled::Never }, recurse)
    }
}
