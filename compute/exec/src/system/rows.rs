//! What the sources of system relations are written with.

use tarn_sql::catalog::{Acl, Object, PUBLIC, Privileges, Relation};
use tarn_types::{Array, Oid, Value, oid};

use crate::access;
use crate::context::Context;

/// Where a system relation's rows come from.
pub struct Source {
    pub name: &'static str,
    pub fixed: fn(&Context, &mut Rows),
    per_object: fn(&Context, &Object, &mut Rows),
    per_relation: fn(&Context, &Relation, &mut Rows),
    /// The columns whose value, an oid or a relation's name, leads to the object that a row comes from.
    pub keys: &'static [&'static str],
    /// The rows hold something besides the catalog, so they are kept for only one statement.
    pub is_momentary: bool,
}

impl Source {
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            fixed: |_, _| {},
            per_object: |_, _, _| {},
            per_relation: |_, _, _| {},
            keys: &[],
            is_momentary: false,
        }
    }

    pub const fn fixed(self, fixed: fn(&Context, &mut Rows)) -> Self {
        Self { fixed, ..self }
    }

    pub const fn objects(self, per_object: fn(&Context, &Object, &mut Rows)) -> Self {
        Self { per_object, ..self }
    }

    pub const fn relations(self, per_relation: fn(&Context, &Relation, &mut Rows)) -> Self {
        Self { per_relation, ..self }
    }

    pub const fn keys(self, keys: &'static [&'static str]) -> Self {
        Self { keys, ..self }
    }

    pub const fn momentary(self) -> Self {
        Self { is_momentary: true, ..self }
    }

    pub fn add(&self, cx: &Context, object: &Object, rows: &mut Rows) {
        (self.per_object)(cx, object, rows);
        if let Some(relation) = object.as_relation() {
            (self.per_relation)(cx, relation, rows);
        }
    }
}

/// Adds a row. A column that is left out is NULL, or zero or false if it cannot be.
macro_rules! row {
    ($rows:expr, $($columns:tt)+) => {{
        $rows.start();
        fill!($rows, $($columns)+)
    }};
}

/// Sets more columns of the last row. Those that the relation lacks are passed over, so similar relations share code.
macro_rules! fill {
    ($rows:expr, $($column:ident: $value:expr),+ $(,)?) => {
        $rows.set(&[$(stringify!($column)),+], [$(tarn_types::Value::from($value)),+])
    };
}

type Names = &'static [&'static str];

pub struct Rows<'r> {
    relation: &'r Relation,
    blank: Vec<Value>,
    rows: Vec<Vec<Value>>,
    positions: Vec<(Names, Vec<Option<usize>>)>,
}

impl<'r> Rows<'r> {
    pub fn new(relation: &'r Relation) -> Self {
        let blank = relation.columns.iter().map(|column| match column.ty.oid {
            _ if !column.not_null => Value::Null,
            oid::BOOL => Value::Bool(false),
            oid::FLOAT4 => Value::Float4(0.0),
            oid::TEXT | oid::NAME | oid::PG_NODE_TREE => Value::from(""),
            _ => Value::Int(0),
        });
        Self { relation, blank: blank.collect(), rows: Vec::new(), positions: Vec::new() }
    }

    pub fn start(&mut self) {
        self.rows.push(self.blank.clone());
    }

    pub fn set<const N: usize>(&mut self, names: Names, values: [Value; N]) {
        let known = self.positions.iter().position(|(known, _)| std::ptr::eq(*known, names)).unwrap_or_else(|| {
            let position = |name: &&str| self.relation.column_named(name).map(|column| column.position());
            self.positions.push((names, names.iter().map(position).collect()));
            self.positions.len() - 1
        });
        let row = self.rows.last_mut().expect("a row was started");
        for (position, value) in self.positions[known].1.iter().zip(values) {
            if let Some(position) = position {
                row[*position] = value;
            }
        }
    }

    pub fn finish(self) -> Vec<Vec<Value>> {
        self.rows
    }
}

/// A value of type `"char"`.
pub fn letter(letter: char) -> Value {
    Value::Int(letter as i64)
}

/// An `int2vector` or `oidvector`.
pub fn vector<T: Into<Value>>(elements: impl IntoIterator<Item = T>) -> Value {
    Array::starting_at(0, elements.into_iter().map(Into::into).collect()).into()
}

/// An array, or NULL if it would be empty.
pub fn list<T: Into<Value>>(elements: impl IntoIterator<Item = T>) -> Value {
    let elements: Vec<Value> = elements.into_iter().map(Into::into).collect();
    if elements.is_empty() { Value::Null } else { Array::from_vec(elements).into() }
}

pub fn option_list<'o>(options: impl IntoIterator<Item = &'o (String, String)>) -> Value {
    list(options.into_iter().map(|(name, value)| format!("{name}={value}")))
}

pub fn yes_or_no(answer: bool) -> &'static str {
    if answer { "YES" } else { "NO" }
}

/// An array of `aclitem`.
pub fn acl_value(cx: &Context, acl: &Acl) -> Value {
    let name = |role: Oid| match access::find_role_name(cx, role) {
        _ if role == PUBLIC => String::new(),
        Some(name) if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => name,
        Some(name) => format!("\"{}\"", name.replace('"', "\"\"")),
        None => role.to_string(),
    };
    Value::from(acl.as_ref().map(|grants| {
        Value::array(grants.iter().map(|grant| {
            let held = Privileges::NAMES.iter().filter(|(privilege, ..)| grant.privileges.contains(*privilege));
            let letters = held.flat_map(|(privilege, _, letter)| {
                [Some(*letter), grant.grantable.contains(*privilege).then_some('*')]
            });
            format!("{}={}/{}", name(grant.grantee), letters.flatten().collect::<String>(), name(grant.grantor))
        }))
    }))
}

/// A value of type `pg_node_tree`. It only says where an expression is kept; `pg_get_expr` prints it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tree {
    /// The one expression or query of a default, check, rule, trigger, domain or routine.
    Main,
    /// Those of an index or a partitioned table.
    Keys,
    /// An index's predicate, or a policy's `USING`.
    Filter,
    WithCheck,
    Bound,
    Defaults,
}

impl Tree {
    pub fn of(self, oid: Oid, exists: bool) -> Value {
        Value::from(exists.then(|| format!("{{{self:?} {oid}}}")))
    }

    pub fn parse(text: &str) -> Option<(Self, Oid)> {
        let (kind, oid) = text.strip_prefix('{')?.strip_suffix('}')?.split_once(' ')?;
        let kinds = [Self::Main, Self::Keys, Self::Filter, Self::WithCheck, Self::Bound, Self::Defaults];
        Some((kinds.into_iter().find(|known| format!("{known:?}") == kind)?, oid.parse().ok()?))
    }
}
