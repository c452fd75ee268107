//! Chooses the name under which each column of a FROM clause is printed.
//!
//! Since a query was stored its tables may have gained, lost or renamed columns. Its text must still mean the same,
//! so columns get aliases wherever a `USING` would no longer match or a name would be ambiguous.

use arcstr::ArcStr;
use tarn_types::TypeKind;

use super::{Meaning, Printer};
use crate::catalog::Attribute;
use crate::expr::{Expr, Slot};
use crate::query::*;

/// How a source or join is printed.
#[derive(Clone, Default)]
pub(super) struct Naming {
    /// Empty for a join without an alias.
    pub name: ArcStr,
    /// Every column that it has today.
    pub columns: Vec<ArcStr>,
    pub needs_aliases: bool,
    pub using: Vec<ArcStr>,
    /// What the slots mean within a join whose alias hides them, and outside it.
    pub inside: Vec<(Slot, Meaning<'static>)>,
    pub outside: Vec<(Slot, Meaning<'static>)>,
}

#[derive(Clone)]
struct Named<'a> {
    name: ArcStr,
    /// Its place among the columns that there were when the query was stored. A newer one has none.
    position: Option<usize>,
    slot: Option<Slot>,
    /// What `USING` made of two columns.
    merged: Option<&'a Expr>,
}

/// An item of FROM, with what the joins above it demand of its columns' names.
struct Demands<'a> {
    item: &'a FromItem,
    required: Vec<Option<ArcStr>>,
    /// The `USING` names above, which no other column may have.
    reserved: Vec<ArcStr>,
    sides: Vec<Demands<'a>>,
}

/// The name itself if it is free, or else with the first free number after it.
pub(super) fn unused(name: &ArcStr, is_taken: impl Fn(&ArcStr) -> bool) -> ArcStr {
    let (mut candidate, mut number) = (name.clone(), 0);
    while is_taken(&candidate) {
        number += 1;
        candidate = arcstr::format!("{name}_{number}");
    }
    candidate
}

pub(super) fn key_of<T>(item: &T) -> usize {
    std::ptr::from_ref(item).addr()
}

/// The names that an item's columns had when the query was stored.
fn stored_names(item: &FromItem) -> Vec<ArcStr> {
    let join = match item {
        FromItem::Source(source) => return source.columns.iter().map(|column| column.name.clone()).collect(),
        FromItem::Join(join) => join,
    };
    let others = [&join.left, &join.right].into_iter().flat_map(stored_names).filter(|name| !join.using.contains(name));
    let mut names: Vec<ArcStr> = join.using.iter().cloned().chain(others).collect();
    names.iter_mut().zip(&join.spelling.column_aliases).for_each(|(name, alias)| name.clone_from(alias));
    names
}

/// For each column of each side of a join, its position in the join.
fn positions(join: &Join) -> [Vec<usize>; 2] {
    let mut next = join.using.len()..;
    let mut place =
        |name: ArcStr| join.using.iter().position(|merged| *merged == name).or_else(|| next.next()).unwrap_or_default();
    [&join.left, &join.right].map(|side| stored_names(side).into_iter().map(&mut place).collect())
}

/// Whether some merged column belongs to neither side, and so can be named only by a name that is unique.
fn has_unqualified_column(item: &FromItem) -> bool {
    let FromItem::Join(join) = item else { return false };
    join.spelling.alias.is_none() && join.spelling.merged.iter().any(|merged| !matches!(merged, Expr::Column(..)))
        || has_unqualified_column(&join.left)
        || has_unqualified_column(&join.right)
}

/// `everywhere` collects the `USING` names, if they must be unique in the whole query.
fn demands<'a>(
    item: &'a FromItem,
    mut required: Vec<Option<ArcStr>>,
    reserved: Vec<ArcStr>,
    everywhere: &mut Option<Vec<ArcStr>>,
) -> Demands<'a> {
    required.resize(stored_names(item).len(), None);
    let FromItem::Join(join) = item else { return Demands { item, required, reserved, sides: Vec::new() } };
    for (position, written) in stored_names(item).iter().enumerate().take(join.using.len()) {
        if required[position].is_none() {
            let name = unused(written, |name| {
                required.iter().flatten().chain(&reserved).chain(everywhere.iter().flatten()).any(|taken| taken == name)
            });
            everywhere.iter_mut().for_each(|names| names.push(name.clone()));
            required[position] = Some(name);
        }
    }
    let below: Vec<ArcStr> = reserved.iter().chain(required[..join.using.len()].iter().flatten()).cloned().collect();
    let passed = |position: usize| {
        required[position].clone().filter(|_| position < join.using.len() || join.spelling.alias.is_none())
    };
    let sides = [&join.left, &join.right].into_iter().zip(positions(join));
    let sides = sides
        .map(|(side, positions)| demands(side, positions.into_iter().map(passed).collect(), below.clone(), everywhere))
        .collect();
    Demands { item, required, reserved, sides }
}

/// Renames columns as demanded, the older ones first. Returns whether any has lost its natural name.
fn assign(columns: &mut [Named], aliases: &[ArcStr], required: &[Option<ArcStr>], reserved: &[&ArcStr]) -> bool {
    let mut taken: Vec<ArcStr> = required.iter().flatten().chain(reserved.iter().copied()).cloned().collect();
    let (old, new): (Vec<&mut Named>, Vec<&mut Named>) =
        columns.iter_mut().partition(|column| column.position.is_some());
    let mut changed = false;
    for column in old.into_iter().chain(new) {
        let wanted = column.position.and_then(|position| aliases.get(position)).unwrap_or(&column.name);
        let demanded = column.position.and_then(|position| required.get(position)?.clone());
        let name = demanded.unwrap_or_else(|| unused(wanted, |name| taken.contains(name)));
        taken.push(name.clone());
        changed |= std::mem::replace(&mut column.name, name) != column.name;
    }
    changed
}

impl<'a> Printer<'a> {
    /// Names everything in a FROM clause, and returns how many sources it has.
    pub(super) fn declare_from(&mut self, from: &'a [FromItem]) -> usize {
        let mut everywhere = from.iter().any(has_unqualified_column).then(Vec::new);
        let items: Vec<Demands> =
            from.iter().map(|item| demands(item, Vec::new(), Vec::new(), &mut everywhere)).collect();
        let (before, everywhere) = (self.names.len(), everywhere.unwrap_or_default());
        items.iter().for_each(|item| drop(self.declare_item(item, &everywhere)));
        self.names.len() - before
    }

    fn take_name(&mut self, wanted: &ArcStr) -> ArcStr {
        let name = unused(wanted, |name| self.names.contains(name));
        self.names.push(name.clone());
        name
    }

    fn declare_item(&mut self, demands: &Demands<'a>, everywhere: &[ArcStr]) -> Vec<Named<'a>> {
        let reserved: Vec<&ArcStr> = demands.reserved.iter().chain(everywhere).collect();
        match demands.item {
            FromItem::Source(source) => {
                let name = self.take_source_name(source);
                self.declare_columns(source, &name, &demands.required, &reserved)
            }
            FromItem::Join(join) => {
                let sides = demands.sides.iter().map(|side| self.declare_item(side, everywhere)).collect();
                self.declare_join(join, sides, &demands.required, &reserved)
            }
        }
    }

    pub(super) fn take_source_name(&mut self, source: &Source) -> ArcStr {
        let current =
            source.relation().and_then(|oid| self.env.catalog().find_relation(oid)).filter(|_| !source.aliased);
        self.take_name(current.map_or(&source.name, |relation| &relation.name))
    }

    pub(super) fn declare_as(&mut self, source: &Source, name: &ArcStr) {
        self.declare_columns(source, name, &[], &[]);
    }

    fn declare_columns(
        &mut self,
        source: &Source,
        name: &ArcStr,
        required: &[Option<ArcStr>],
        reserved: &[&ArcStr],
    ) -> Vec<Named<'a>> {
        let named = |(name, position): (ArcStr, Option<usize>)| Named {
            name,
            position,
            slot: position.map(|at| source.columns[at].slot),
            merged: None,
        };
        let mut columns: Vec<Named> = self.current_columns(source).into_iter().map(named).collect();
        let aliases: Vec<ArcStr> =
            source.columns[..source.column_aliases].iter().map(|column| column.name.clone()).collect();
        let changed = assign(&mut columns, &aliases, required, reserved);
        let needs_aliases = match source.kind {
            SourceKind::Relation { .. } => changed,
            SourceKind::Functions { .. } => true,
            _ => changed || !aliases.is_empty(),
        };
        self.slots.extend(
            columns
                .iter()
                .filter_map(|column| Some((column.slot?, Meaning::Column(name.clone(), column.name.clone())))),
        );
        self.slots.insert(source.row, Meaning::Row(name.clone()));
        self.slots.insert(source.row_id(), Meaning::Column(name.clone(), "ctid".into()));
        self.slots.insert(source.table_oid(), Meaning::Column(name.clone(), "tableoid".into()));
        let names = columns.iter().map(|column| column.name.clone()).collect();
        self.namings
            .insert(key_of(source), Naming { name: name.clone(), columns: names, needs_aliases, ..Naming::default() });
        columns
    }

    /// The columns that a source has today, each with its position among those that were stored.
    fn current_columns(&self, source: &Source) -> Vec<(ArcStr, Option<usize>)> {
        let stored = |range: std::ops::Range<usize>| {
            range.map(|position| (source.columns[position].name.clone(), Some(position)))
        };
        match &source.kind {
            SourceKind::Relation { oid, .. } if let Some(relation) = self.env.catalog().find_relation(*oid) => {
                let position = |attribute: Attribute| {
                    source.columns.iter().position(|column| column.origin == Some((*oid, attribute)))
                };
                relation.live_columns().map(|column| (column.name.clone(), position(column.attribute))).collect()
            }
            SourceKind::Functions { calls, .. } => {
                let (mut columns, mut first) = (Vec::new(), 0);
                for call in calls {
                    match self.env.type_info(self.env.base_oid(call.expr.ty().oid)).map(|info| &info.kind) {
                        Ok(TypeKind::Composite { fields }) => columns.extend(fields.iter().map(|field| {
                            (
                                field.name.clone(),
                                call.attributes.iter().position(|stored| *stored == field.id).map(|at| first + at),
                            )
                        })),
                        _ => columns.extend(stored(first..first + call.width)),
                    }
                    first += call.width;
                }
                columns.into_iter().chain(stored(first..source.columns.len())).collect()
            }
            _ => stored(0..source.columns.len()).collect(),
        }
    }

    fn declare_join(
        &mut self,
        join: &'a Join,
        sides: Vec<Vec<Named<'a>>>,
        required: &[Option<ArcStr>],
        reserved: &[&ArcStr],
    ) -> Vec<Named<'a>> {
        let using: Vec<ArcStr> = required[..join.using.len()].iter().flatten().cloned().collect();
        let merged = using.iter().zip(&join.spelling.merged).enumerate().map(|(position, (name, expr))| {
            let slot = if let Expr::Column(slot, _) = expr { Some(*slot) } else { None };
            Named { name: name.clone(), position: Some(position), slot, merged: slot.is_none().then_some(expr) }
        });
        let moved = sides.into_iter().zip(positions(join)).flat_map(|(side, positions)| {
            side.into_iter().map(move |column| Named { position: column.position.map(|own| positions[own]), ..column })
        });
        let mut columns: Vec<Named> =
            merged.chain(moved.filter(|column| column.position.is_none_or(|at| at >= using.len()))).collect();
        let mut naming = Naming { using, ..Naming::default() };
        if let Some(alias) = &join.spelling.alias {
            naming.name = self.take_name(alias);
            naming.needs_aliases = assign(&mut columns, &join.spelling.column_aliases, required, reserved);
            for (slot, name) in columns.iter().filter_map(|column| Some((column.slot?, column.name.clone()))) {
                naming.outside.push((slot, Meaning::Column(naming.name.clone(), name.clone())));
                if let Some(Meaning::Column(source, name)) =
                    self.slots.insert(slot, Meaning::Column(naming.name.clone(), name))
                {
                    naming.inside.push((slot, Meaning::Column(source, name)));
                }
            }
        }
        let is_named_here =
            |column: &&Named| join.spelling.alias.is_some() || column.position.is_some_and(|at| at < join.using.len());
        for (expr, name) in
            columns.iter().filter(is_named_here).filter_map(|column| Some((column.merged?, column.name.clone())))
        {
            self.merged.push((expr, key_of(join), naming.name.clone(), name));
        }
        naming.columns = columns.iter().map(|column| column.name.clone()).collect();
        self.namings.insert(key_of(join), naming);
        columns
    }

    /// The join's alias, which may be empty, and the name of the column that an expression is.
    pub(super) fn merged_column(&self, expr: &Expr) -> Option<(ArcStr, ArcStr)> {
        let mut visible = self.merged.iter().rev().filter(|(_, join, ..)| !self.open_joins.contains(join));
        visible.find(|(merged, ..)| *merged == expr).map(|(_, _, alias, name)| (alias.clone(), name.clone()))
    }
}
