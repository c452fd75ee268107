//! The catalogs of constraints, triggers and policies.

use tarn_sql::catalog::*;
use tarn_sql::query::Command;
use tarn_types::Value;

use super::facts::UNSTORED;
use super::rows::{Rows, Source, Tree, letter, list, vector};
use crate::context::Context;

pub const SOURCES: &[Source] = &[
    Source::new("pg_constraint").relations(constraints).objects(domain_constraints).keys(&[
        "oid",
        "conrelid",
        "contypid",
        "confrelid",
    ]),
    Source::new("pg_trigger").relations(triggers).keys(&["oid", "tgrelid"]),
    Source::new("pg_policy").relations(policies).keys(&["oid", "polrelid"]),
];

fn action_letter(action: KeyAction) -> Value {
    letter(match action {
        KeyAction::NoAction => 'a',
        KeyAction::Restrict => 'r',
        KeyAction::Cascade => 'c',
        KeyAction::SetNull => 'n',
        KeyAction::SetDefault => 'd',
    })
}

/// The columns that a constraint is on.
pub fn constrained_columns(table: &Relation, constraint: &Constraint) -> Vec<Attribute> {
    match &constraint.kind {
        ConstraintKind::NotNull(attribute) => vec![*attribute],
        ConstraintKind::Check(check) => check.attributes(),
        ConstraintKind::ForeignKey(key) => key.columns.clone(),
        ConstraintKind::PrimaryKey(index) | ConstraintKind::Unique(index) | ConstraintKind::Exclusion(index) => {
            table.index(*index).iter().flat_map(|index| &index.keys).map(|key| key.attribute().unwrap_or(0)).collect()
        }
    }
}

fn start(rows: &mut Rows, holder: &Header, oid: u32, name: &arcstr::ArcStr, kind: char, timing: Timing) {
    row!(rows,
        oid: oid, conname: name, connamespace: holder.schema, contype: letter(kind), conenforced: true,
        convalidated: true, conislocal: true, condeferrable: timing.deferrable, condeferred: timing.initially_deferred,
        confupdtype: letter(' '), confdeltype: letter(' '), confmatchtype: letter(' '),
    );
}

fn constraints(_: &Context, table: &Relation, rows: &mut Rows) {
    for constraint in &table.constraints {
        let kind = match constraint.kind {
            ConstraintKind::NotNull(_) => 'n',
            ConstraintKind::Check(_) => 'c',
            ConstraintKind::PrimaryKey(_) => 'p',
            ConstraintKind::Unique(_) => 'u',
            ConstraintKind::Exclusion(_) => 'x',
            ConstraintKind::ForeignKey(_) => 'f',
        };
        let stands_alone = constraint.parent.is_none() && (kind != 'f' || table.partition_key.is_none());
        let is_on_row = matches!(kind, 'n' | 'c');
        start(rows, table, constraint.oid, &constraint.name, kind, constraint.timing);
        fill!(rows,
            conrelid: table.oid, conenforced: constraint.enforced, convalidated: constraint.validated,
            conindid: constraint.index().unwrap_or(0),
            conparentid: constraint.parent.filter(|_| !is_on_row).unwrap_or(0), conislocal: constraint.parent.is_none(),
            coninhcount: i32::from(constraint.parent.is_some()), conkey: list(constrained_columns(table, constraint)),
            connoinherit: if is_on_row { constraint.no_inherit } else { stands_alone },
            conbin: Tree::Main.of(constraint.oid, kind == 'c'),
        );
        if let ConstraintKind::ForeignKey(key) = &constraint.kind {
            fill!(rows,
                conindid: key.index, confrelid: key.table, confupdtype: action_letter(key.on_update),
                confdeltype: action_letter(key.on_delete),
                confmatchtype: letter(if key.match_full { 'f' } else { 's' }),
                confkey: list(key.referenced.iter().copied()), confdelsetcols: list(key.set_on_delete.iter().copied()),
            );
        }
    }
    for (trigger, timing) in table.triggers.iter().filter_map(|trigger| Some((trigger, trigger.constraint?))) {
        start(rows, table, trigger.oid | UNSTORED, &trigger.name, 't', timing);
        fill!(rows, conrelid: table.oid, connoinherit: true);
    }
}

fn domain_constraints(_: &Context, object: &Object, rows: &mut Rows) {
    let Object::Type(ty) = object else { return };
    for constraint in ty.domain().into_iter().flat_map(|domain| &domain.constraints) {
        start(
            rows,
            ty,
            constraint.oid,
            &constraint.name,
            if constraint.check.is_some() { 'c' } else { 'n' },
            Timing::default(),
        );
        fill!(rows,
            contypid: ty.oid, convalidated: constraint.validated,
            conbin: Tree::Main.of(constraint.oid, constraint.check.is_some()),
        );
    }
}

fn triggers(_: &Context, table: &Relation, rows: &mut Rows) {
    for trigger in &table.triggers {
        let moment = match trigger.moment {
            TriggerMoment::Before => 2,
            TriggerMoment::After => 0,
            TriggerMoment::InsteadOf => 64,
        };
        let events = trigger.events.iter().map(|event| match event {
            TriggerEvent::Insert => 4,
            TriggerEvent::Delete => 8,
            TriggerEvent::Update => 16,
            TriggerEvent::Truncate => 32,
        });
        let enabled = match trigger.enabled {
            TriggerEnabled::Origin => 'O',
            TriggerEnabled::Replica => 'R',
            TriggerEnabled::Always => 'A',
            TriggerEnabled::Never => 'D',
        };
        let timing = trigger.constraint.unwrap_or_default();
        row!(rows,
            oid: trigger.oid, tgrelid: table.oid, tgparentid: trigger.parent.unwrap_or(0), tgname: &trigger.name,
            tgfoid: trigger.routine, tgtype: i32::from(trigger.for_each_row) + moment + events.sum::<i32>(),
            tgenabled: letter(enabled), tgconstraint: trigger.constraint.map_or(0, |_| trigger.oid | UNSTORED),
            tgdeferrable: timing.deferrable, tginitdeferred: timing.initially_deferred,
            tgnargs: trigger.arguments.len(), tgattr: vector(trigger.columns.iter().copied()),
            tgargs: trigger.arguments.iter().flat_map(|argument| argument.bytes().chain([0])).collect::<Vec<u8>>(),
            tgqual: Tree::Main.of(trigger.oid, trigger.condition.is_some()), tgoldtable: trigger.old_table.as_ref(),
            tgnewtable: trigger.new_table.as_ref(),
        );
    }
}

fn policies(_: &Context, table: &Relation, rows: &mut Rows) {
    for policy in &table.policies {
        let command = match policy.command {
            Some(Command::Select) => 'r',
            Some(Command::Insert) => 'a',
            Some(Command::Update) => 'w',
            Some(Command::Delete) => 'd',
            _ => '*',
        };
        row!(rows,
            oid: policy.oid, polname: &policy.name, polrelid: table.oid, polcmd: letter(command),
            polpermissive: policy.permissive, polroles: list(policy.roles.iter().copied()),
            polqual: Tree::Filter.of(policy.oid, policy.using.is_some()),
            polwithcheck: Tree::WithCheck.of(policy.oid, policy.check.is_some()),
        );
    }
}
