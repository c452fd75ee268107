//! Typed expressions: what the binder makes, the catalog stores, the deparser prints and the executor runs.
//!
//! Views and constraints are stored in this form, so variants and fields may be added but not renamed.

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};
use tarn_types::{Comparison, Oid, Type, Value, oid};

use crate::builtin::Builtin;
use crate::catalog::Attribute;
use crate::query::Query;

/// Names one column of one relation in a statement, however deeply nested. It is also the slot that
/// holds the column's value during execution, so a correlated reference needs nothing special.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slot(pub u32);

impl Slot {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expr {
    Const(Constant),
    Column(Slot, Type),
    /// A column of the row that a constraint, index or policy is about; 0 is the whole row.
    /// A domain's `VALUE` is attribute 1.
    Attribute(Attribute, Type),
    /// Counted from zero.
    Param(u32, Type),
    /// The value under test in the nearest enclosing `CASE x`, array cast or container assignment.
    Operand(Type),
    Call(Box<Call>),
    Cast(Box<Cast>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    Test(Box<Expr>, Test),
    /// `IS DISTINCT FROM`, given the equality operator.
    Distinct(Box<Call>),
    NullIf(Box<Call>),
    /// `x op ANY (array)` or `ALL`. The call's second argument is the array.
    Quantified {
        call: Box<Call>,
        all: bool,
    },
    /// `(a, b) < (c, d)`: one comparison per pair, of which the first unequal pair decides.
    RowCompare(Vec<Call>),
    Case(Box<Case>),
    Coalesce(Vec<Expr>, Type),
    Extreme {
        greatest: bool,
        args: Vec<Expr>,
        ty: Type,
    },
    /// `nested` says that the elements are themselves arrays, to be stacked.
    Array {
        elements: Vec<Expr>,
        nested: bool,
        ty: Type,
    },
    Row(Box<Row>),
    Field(Box<Field>),
    Subscript(Box<Subscript>),
    /// A container with one part replaced, as in `SET a[1].x = …`.
    Store(Box<Store>),
    /// Every supported collation orders by code point, so this only remembers the spelling.
    Collate(Box<Expr>, ArcStr),
    Subquery(Box<Subquery>),
    /// A planned subquery: an index into the plan's subplans, and the operands that it is tested against.
    Subplan {
        index: u32,
        args: Vec<Expr>,
        ty: Type,
    },
    /// The next value of an identity column's sequence, which needs no privilege on it.
    NextValue(Oid, Type),
    /// The keyword `DEFAULT` in INSERT or UPDATE. The planner replaces it.
    Default(Type),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Constant {
    pub value: Value,
    pub ty: Type,
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && self.value.identical(&other.value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Callee {
    Builtin(Builtin),
    Routine(Oid),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub callee: Callee,
    /// In declared order, with defaults filled in. A built-in's variadic arguments are spread out.
    pub args: Vec<Expr>,
    pub arg_types: Vec<Type>,
    pub ty: Type,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub returns_set: bool,
    /// The last argument was marked `VARIADIC`, and is an array.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub variadic: bool,
    /// Written in SQL's own syntax, such as `EXTRACT(… FROM …)` or `CURRENT_DATE`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sql_syntax: bool,
    /// How many trailing arguments were left out and come from defaults.
    #[serde(default)]
    pub defaulted: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cast {
    pub input: Expr,
    pub ty: Type,
    pub method: CastMethod,
    /// The user wrote this cast. It matters only for printing, so comparisons ignore it.
    pub written: bool,
}

impl PartialEq for Cast {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && self.method == other.method && self.input == other.input
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CastMethod {
    /// The value stays as it is.
    Relabel,
    Function(Builtin),
    /// Through the text form.
    Text,
    /// Fits the value to the type's length or precision. Only an explicit cast may truncate.
    Typmod {
        explicit: bool,
    },
    /// Applies an expression of `Operand` to each element.
    Elements(Box<Expr>),
    /// Checks the constraints of the domain.
    Domain,
    /// From a record whose fields are known only at run time.
    Record,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Test {
    Null,
    NotNull,
    /// `IS NULL` on a composite, which looks at its fields.
    AllNull,
    NoneNull,
    True,
    NotTrue,
    False,
    NotFalse,
    Unknown,
    NotUnknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub operand: Option<Expr>,
    /// Conditions and their results.
    pub arms: Vec<(Expr, Expr)>,
    pub otherwise: Expr,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub fields: Vec<Expr>,
    /// For a named type, whose fields may change after the expression is stored, each one's attribute.
    pub attributes: Vec<Attribute>,
    /// For an anonymous record, each field's name.
    pub names: Vec<ArcStr>,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub record: Expr,
    /// The attribute in a named type, or the position from 1 in an anonymous record.
    pub attribute: Attribute,
    pub name: ArcStr,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscript {
    /// An array or a `jsonb`.
    pub container: Expr,
    pub indexes: Vec<Index>,
    pub slice: bool,
    pub ty: Type,
}

/// One pair of brackets. Outside a slice there is only `upper`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub lower: Option<Expr>,
    pub upper: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Store {
    /// A `Field` or `Subscript` that names the part, and through it the container.
    pub place: Expr,
    /// The new content, in which `Operand` is the old.
    pub value: Expr,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subquery {
    pub kind: SubqueryKind,
    pub query: Query,
    /// Over the query's output: the value to return or collect, or the comparison to make.
    pub test: Expr,
    pub ty: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SubqueryKind {
    Exists,
    /// `test` on the only row, or NULL if there is none.
    Single,
    Array,
    Any,
    All,
}

impl Expr {
    pub fn constant(value: impl Into<Value>, ty: Oid) -> Self {
        Self::Const(Constant { value: value.into(), ty: Type::of(ty) })
    }

    pub fn null(ty: Type) -> Self {
        Self::Const(Constant { value: Value::Null, ty })
    }

    pub fn boolean(value: bool) -> Self {
        Self::constant(Value::Bool(value), oid::BOOL)
    }

    pub fn integer(value: i32) -> Self {
        Self::constant(Value::Int(value.into()), oid::INT4)
    }

    pub fn text(text: &str) -> Self {
        Self::constant(Value::Text(text.into()), oid::TEXT)
    }

    pub fn call(callee: Callee, args: Vec<Expr>, ty: Type) -> Self {
        Self::Call(Box::new(Call::new(callee, args, ty)))
    }

    #[must_use]
    pub fn cast(self, ty: Type, method: CastMethod) -> Self {
        Self::Cast(Box::new(Cast { input: self, ty, method, written: false }))
    }

    #[must_use]
    pub fn test(self, test: Test) -> Self {
        Self::Test(Box::new(self), test)
    }

    /// The conjunction of the terms, or nothing if there are none.
    pub fn all(mut terms: Vec<Expr>) -> Option<Self> {
        if terms.len() > 1 { Some(Self::And(terms)) } else { terms.pop() }
    }

    /// The disjunction of the terms.
    pub fn any(mut terms: Vec<Expr>) -> Self {
        if terms.len() > 1 { Self::Or(terms) } else { terms.pop().unwrap_or(Self::boolean(false)) }
    }

    /// Splits a condition at its top-level ANDs.
    pub fn into_conjuncts(self, out: &mut Vec<Expr>) {
        match self {
            Self::And(terms) => terms.into_iter().for_each(|term| term.into_conjuncts(out)),
            Self::Const(Constant { value: Value::Bool(true), .. }) => {}
            other => out.push(other),
        }
    }

    pub fn as_constant(&self) -> Option<&Value> {
        match self {
            Self::Const(constant) => Some(&constant.value),
            _ => None,
        }
    }

    /// The expression under any casts that leave its value unchanged.
    pub fn unlabelled(&self) -> &Self {
        match self {
            Self::Cast(cast) if cast.method == CastMethod::Relabel => cast.input.unlabelled(),
            Self::Collate(inner, _) => inner.unlabelled(),
            other => other,
        }
    }

    /// Moves the expression out, leaving a placeholder.
    #[must_use]
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::boolean(false))
    }

    pub fn ty(&self) -> Type {
        match self {
            Self::Const(constant) => constant.ty,
            Self::Column(_, ty)
            | Self::Attribute(_, ty)
            | Self::Param(_, ty)
            | Self::Operand(ty)
            | Self::Coalesce(_, ty)
            | Self::Extreme { ty, .. }
            | Self::Array { ty, .. }
            | Self::Subplan { ty, .. }
            | Self::NextValue(_, ty)
            | Self::Default(ty) => *ty,
            Self::Call(call) => call.ty,
            Self::NullIf(call) => call.args[0].ty(),
            Self::Cast(cast) => cast.ty,
            Self::And(_)
            | Self::Or(_)
            | Self::Not(_)
            | Self::Test(..)
            | Self::Distinct(_)
            | Self::Quantified { .. }
            | Self::RowCompare(_) => Type::of(oid::BOOL),
            Self::Case(case) => case.ty,
            Self::Row(row) => row.ty,
            Self::Field(field) => field.ty,
            Self::Subscript(subscript) => subscript.ty,
            Self::Store(store) => store.ty,
            Self::Collate(inner, _) => inner.ty(),
            Self::Subquery(subquery) => subquery.ty,
        }
    }
}

impl Callee {
    pub fn oid(self) -> Oid {
        match self {
            Self::Builtin(function) => function.oid,
            Self::Routine(oid) => oid,
        }
    }
}

impl Call {
    pub fn new(callee: Callee, args: Vec<Expr>, ty: Type) -> Self {
        let arg_types = args.iter().map(Expr::ty).collect();
        let (returns_set, variadic, sql_syntax) = (false, false, false);
        Self { callee, args, arg_types, ty, returns_set, variadic, sql_syntax, defaulted: 0 }
    }

    /// The comparison of values that this call amounts to, if any. Such a call can use indexes and hashing.
    pub fn comparison(&self) -> Option<Comparison> {
        self.builtin()?.comparison
    }

    pub fn builtin(&self) -> Option<Builtin> {
        match self.callee {
            Callee::Builtin(function) => Some(function),
            Callee::Routine(_) => None,
        }
    }
}
