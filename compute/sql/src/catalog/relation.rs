//! Tables, views, sequences and composite types, with everything that hangs on them.
//!
//! Expressions here refer to the relation's columns as [`Expr::Attribute`].

use std::sync::Arc;

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};
use tarn_format::{Clustering, StorageId};
use tarn_types::{Field, Oid, Type, TypeInfo, TypeKind, Value};

use super::{Acl, Header, Securable, TEMP_SCHEMA};
use crate::expr::Expr;
use crate::query::{Command, Query, Stored};

/// A column's number, from 1. It is never reused, and it tags the column's cells in stored rows.
pub type Attribute = u16;

pub const MAX_COLUMNS: usize = 1600;

/// `WITH (name = value)`.
pub type Options = Vec<(String, String)>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Relation {
    pub header: Header,
    pub kind: RelationKind,
    /// Zero for a sequence.
    pub row_type: Oid,
    pub array_type: Oid,
    /// By attribute, dropped ones included.
    pub columns: Vec<Column>,
    /// Where the rows, or a sequence's state, are kept. Zero if there are none.
    pub storage: StorageId,
    /// `None` is the heap, and for a partitioned table leaves new partitions to `default_table_access_method`.
    pub method: Option<TableMethod>,
    /// Set with the option `time_key`. Neither this nor being columnar changes while the storage stays.
    pub clustering: Option<Clustering>,
    pub unlogged: bool,
    pub on_commit: OnCommit,
    pub options: Options,
    pub indexes: Vec<Index>,
    pub constraints: Vec<Constraint>,
    /// By name, which is the order they fire in.
    pub triggers: Vec<Trigger>,
    pub policies: Vec<Policy>,
    pub row_security: bool,
    pub force_row_security: bool,
    /// After `DISABLE TRIGGER ALL`, changes to this table neither check foreign keys nor run their actions.
    pub foreign_keys_disabled: bool,
    pub replica_identity: ReplicaIdentity,
    /// For a view or a materialized view.
    pub view: Option<View>,
    pub sequence: Option<Sequence>,
    pub partition_key: Option<PartitionKey>,
    pub partition_of: Option<PartitionOf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RelationKind {
    /// Partitioned or not.
    #[default]
    Table,
    View,
    MaterializedView,
    Sequence,
    CompositeType,
    /// Part of `pg_catalog` or `information_schema`, whose rows the executor computes.
    System,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TableMethod {
    Heap,
    Columnar,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnCommit {
    #[default]
    PreserveRows,
    DeleteRows,
    Drop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplicaIdentity {
    #[default]
    Default,
    Nothing,
    Full,
    Index(Oid),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    pub attribute: Attribute,
    pub name: ArcStr,
    pub ty: Type,
    pub dropped: bool,
    /// A `ConstraintKind::NotNull` goes with this, except in system relations.
    pub not_null: bool,
    /// The default, or for a generated column its expression.
    pub default: Option<ColumnDefault>,
    pub generated: Option<Generated>,
    pub identity: Option<Identity>,
    /// The value in rows that were written before the column was added.
    pub missing: Value,
    pub collation: Option<ArcStr>,
    pub acl: Acl,
    pub comment: Option<String>,
    /// Hints that are kept only to be shown again: `statistics`, `storage`, `compression`, `n_distinct`.
    pub options: Options,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnDefault {
    pub oid: Oid,
    pub expr: Expr,
}

/// Both kinds are computed when a row is written. They differ in what the catalog says and DDL allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Generated {
    Stored,
    Virtual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub always: bool,
    pub sequence: Oid,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Index {
    pub oid: Oid,
    pub name: ArcStr,
    /// Zero on a partitioned table.
    pub storage: StorageId,
    pub method: IndexMethod,
    pub keys: Vec<IndexKey>,
    pub include: Vec<Attribute>,
    pub predicate: Option<Expr>,
    pub unique: bool,
    pub nulls_not_distinct: bool,
    /// For an exclusion constraint, a comparison of parameters 0 and 1 for each key. No two rows may pass them all.
    pub exclusions: Vec<Expr>,
    /// Belongs to a deferrable constraint, so it may hold duplicates until they are checked.
    pub deferrable: bool,
    pub clustered: bool,
    pub options: Options,
    /// The index on the partitioned table that this one is part of.
    pub parent: Option<Oid>,
    pub comment: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum IndexMethod {
    #[default]
    Btree,
    /// Kept as a B-tree, as are `Brin`, and `Gist` unless it is for texts or shapes.
    Hash,
    Brin,
    Gin,
    Gist,
    /// Both are clustered lists of vectors.
    Hnsw,
    Ivfflat,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexKey {
    /// A plain column is `Expr::Attribute`.
    pub expr: Expr,
    /// The column's name in `pg_attribute`.
    pub name: ArcStr,
    pub descending: bool,
    pub nulls_first: bool,
    /// Only if it is not the default for the type.
    pub operator_class: Option<ArcStr>,
    /// Kept and shown, with no effect. With any, the class is named even if it is the default.
    #[serde(default)]
    pub class_options: Options,
    pub collation: Option<ArcStr>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Constraint {
    pub oid: Oid,
    pub name: ArcStr,
    pub kind: ConstraintKind,
    pub timing: Timing,
    /// False after `NOT VALID`: old rows were not checked.
    pub validated: bool,
    pub enforced: bool,
    pub no_inherit: bool,
    /// The constraint on the partitioned table that this one copies.
    pub parent: Option<Oid>,
    pub comment: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    pub deferrable: bool,
    pub initially_deferred: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ConstraintKind {
    NotNull(Attribute),
    Check(Expr),
    /// These three name their index.
    PrimaryKey(Oid),
    Unique(Oid),
    Exclusion(Oid),
    ForeignKey(ForeignKey),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForeignKey {
    pub columns: Vec<Attribute>,
    pub table: Oid,
    pub referenced: Vec<Attribute>,
    /// The unique index on the referenced columns.
    pub index: Oid,
    pub match_full: bool,
    pub on_update: KeyAction,
    pub on_delete: KeyAction,
    /// The columns that ON DELETE SET NULL or SET DEFAULT changes. Empty means all.
    pub set_on_delete: Vec<Attribute>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyAction {
    NoAction,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trigger {
    pub oid: Oid,
    pub name: ArcStr,
    pub routine: Oid,
    pub arguments: Vec<String>,
    pub moment: TriggerMoment,
    pub for_each_row: bool,
    pub events: Vec<TriggerEvent>,
    /// `UPDATE OF` these.
    pub columns: Vec<Attribute>,
    /// `OLD` is parameter 0 and `NEW` is parameter 1.
    pub condition: Option<Expr>,
    pub old_table: Option<ArcStr>,
    pub new_table: Option<ArcStr>,
    /// For a constraint trigger.
    pub constraint: Option<Timing>,
    pub enabled: TriggerEnabled,
    /// The trigger on the partitioned table that this one copies.
    pub parent: Option<Oid>,
    pub comment: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TriggerMoment {
    Before,
    After,
    InsteadOf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TriggerEvent {
    Insert,
    Update,
    Delete,
    Truncate,
}

/// Under which values of `session_replication_role` a trigger fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TriggerEnabled {
    Origin,
    Replica,
    Always,
    Never,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub oid: Oid,
    pub name: ArcStr,
    /// `None` is ALL.
    pub command: Option<Command>,
    pub permissive: bool,
    pub roles: Vec<Oid>,
    pub using: Option<Stored<Expr>>,
    pub check: Option<Stored<Expr>>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    /// Its oid in `pg_rewrite`.
    pub rule_oid: Oid,
    pub query: Stored<Query>,
    /// False for a materialized view `WITH NO DATA`.
    pub populated: bool,
    /// Where an incremental materialized view keeps the state of its groups. Zero for any other.
    #[serde(default)]
    pub state: StorageId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequence {
    pub ty: Oid,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cache: i64,
    pub cycle: bool,
    /// The table and column that it is dropped with.
    pub owned_by: Option<(Oid, Attribute)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartitionKey {
    pub strategy: PartitionStrategy,
    pub keys: Vec<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartitionStrategy {
    Range,
    List,
    Hash,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartitionOf {
    pub parent: Oid,
    pub bound: PartitionBound,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PartitionBound {
    Default,
    List(Vec<Value>),
    Range { from: Vec<RangeEdge>, to: Vec<RangeEdge> },
    Hash { modulus: u32, remainder: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RangeEdge {
    Min,
    Value(Value),
    Max,
}

impl Relation {
    pub fn live_columns(&self) -> impl Iterator<Item = &Column> + Clone {
        self.columns.iter().filter(|column| !column.dropped)
    }

    pub fn column(&self, attribute: Attribute) -> &Column {
        &self.columns[usize::from(attribute) - 1]
    }

    pub fn column_mut(&mut self, attribute: Attribute) -> &mut Column {
        &mut self.columns[usize::from(attribute) - 1]
    }

    pub fn column_named(&self, name: &str) -> Option<&Column> {
        self.live_columns().find(|column| column.name == name)
    }

    pub fn index(&self, oid: Oid) -> Option<&Index> {
        self.indexes.iter().find(|index| index.oid == oid)
    }

    pub fn constraint_named(&self, name: &str) -> Option<&Constraint> {
        self.constraints.iter().find(|constraint| constraint.name == name)
    }

    /// The primary key or unique constraint that an index enforces.
    pub fn constraint_of_index(&self, index: Oid) -> Option<&Constraint> {
        self.constraints.iter().find(|constraint| constraint.index() == Some(index))
    }

    pub fn primary_key(&self) -> Option<(&Constraint, &Index)> {
        self.constraints.iter().find_map(|constraint| match constraint.kind {
            ConstraintKind::PrimaryKey(index) => Some((constraint, self.index(index)?)),
            _ => None,
        })
    }

    pub fn foreign_keys(&self) -> impl Iterator<Item = (&Constraint, &ForeignKey)> {
        self.constraints.iter().filter_map(|constraint| match &constraint.kind {
            ConstraintKind::ForeignKey(key) => Some((constraint, key)),
            _ => None,
        })
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().find(|option| option.0 == name).map(|option| option.1.as_str())
    }

    /// Whether a boolean option, such as a view's `security_barrier`, is on.
    pub fn flag(&self, name: &str) -> bool {
        self.option(name).is_some_and(|value| matches!(value, "true" | "on" | "yes" | "1" | "t" | "y"))
    }

    pub fn is_temporary(&self) -> bool {
        self.schema == TEMP_SCHEMA
    }

    pub fn is_columnar(&self) -> bool {
        self.method == Some(TableMethod::Columnar)
    }

    pub fn securable(&self) -> Securable {
        if self.kind == RelationKind::Sequence { Securable::Sequence } else { Securable::Table }
    }

    /// The word for this relation in messages.
    pub fn noun(&self) -> &'static str {
        match self.kind {
            RelationKind::Table | RelationKind::System => "table",
            RelationKind::View => "view",
            RelationKind::MaterializedView => "materialized view",
            RelationKind::Sequence => "sequence",
            RelationKind::CompositeType => "composite type",
        }
    }

    pub fn fields(&self) -> Arc<[Field]> {
        self.live_columns().map(|c| Field { name: c.name.clone(), ty: c.ty, id: c.attribute }).collect()
    }

    pub(super) fn type_info(&self) -> TypeInfo {
        TypeInfo::new(self.row_type, self.name.clone(), self.array_type, TypeKind::Composite { fields: self.fields() })
    }
}

impl Column {
    pub fn new(attribute: Attribute, name: impl Into<ArcStr>, ty: Type) -> Self {
        Self {
            attribute,
            name: name.into(),
            ty,
            dropped: false,
            not_null: false,
            default: None,
            generated: None,
            identity: None,
            missing: Value::Null,
            collation: None,
            acl: None,
            comment: None,
            options: Vec::new(),
        }
    }

    /// Its position in a row, which has a place for every attribute.
    pub fn position(&self) -> usize {
        usize::from(self.attribute) - 1
    }

    pub fn expr(&self) -> Expr {
        Expr::Attribute(self.attribute, self.ty)
    }
}

impl Index {
    /// The key's columns, if it has no expressions.
    pub fn attributes(&self) -> Option<Vec<Attribute>> {
        self.keys.iter().map(IndexKey::attribute).collect()
    }
}

impl IndexKey {
    pub fn attribute(&self) -> Option<Attribute> {
        if let Expr::Attribute(attribute @ 1.., _) = self.expr { Some(attribute) } else { None }
    }
}

impl IndexMethod {
    pub fn name(self) -> &'static str {
        match self {
            Self::Btree => "btree",
            Self::Hash => "hash",
            Self::Brin => "brin",
            Self::Gin => "gin",
            Self::Gist => "gist",
            Self::Hnsw => "hnsw",
            Self::Ivfflat => "ivfflat",
        }
    }

    /// The extension that must be created before it exists.
    pub fn extension(self) -> Option<&'static str> {
        matches!(self, Self::Hnsw | Self::Ivfflat).then_some(tarn_types::vector::EXTENSION)
    }
}

impl Constraint {
    pub fn new(oid: Oid, name: impl Into<ArcStr>, kind: ConstraintKind) -> Self {
        let (timing, name) = (Timing::default(), name.into());
        Self {
            oid,
            name,
            kind,
            timing,
            validated: true,
            enforced: true,
            no_inherit: false,
            parent: None,
            comment: None,
        }
    }

    /// The index that a primary key or unique constraint owns.
    pub fn index(&self) -> Option<Oid> {
        match self.kind {
            ConstraintKind::PrimaryKey(index) | ConstraintKind::Unique(index) | ConstraintKind::Exclusion(index) => {
                Some(index)
            }
            _ => None,
        }
    }
}
