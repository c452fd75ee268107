//! The table of functions, operators and casts.
//!
//! Entries are declared by signature, with the names that `pg_type` gives types:
//!
//! ```text
//! substr(text, int4, int4) -> text
//! make_interval(years int4 = 0, months int4 = 0) -> interval
//! jsonb_extract_path(jsonb, variadic text[]) -> jsonb
//! jsonb_each(jsonb) -> setof (key text, value jsonb)
//! int4 + int8 -> int8
//! - int4 -> int4
//! ```
//!
//! An entry is immutable and strict unless it says otherwise. Choosing among overloads is the binder's job.

use std::cmp::Ordering;
use std::sync::Arc;

use foldhash::HashMap;

use crate::{Env, Field, Oid, PlainEnv, Result, Type, Value, builtin_type, builtin_type_named, oid};

#[derive(Clone, Debug)]
pub struct Function {
    /// Derived from the signature, so it is the same in every release.
    pub oid: Oid,
    /// The name and argument types, such as `substr(text,int4)` or `+(int4,int8)`. Stored expressions hold this.
    pub signature: String,
    pub name: String,
    pub kind: FunctionKind,
    /// As in `pg_proc`: a variadic argument is last, with its array type or `ANY`.
    pub args: Vec<Oid>,
    /// One for each argument, empty where it has no name.
    pub arg_names: Vec<String>,
    /// Values for the last arguments.
    pub defaults: Vec<Value>,
    /// The type of each variadic argument. They reach the body spread out, also when passed as `VARIADIC array`.
    pub variadic: Option<Oid>,
    /// For an ordered-set aggregate, how many of `args` come before `WITHIN GROUP`. A hypothetical-set aggregate
    /// has one variadic argument, which stands for both lists.
    pub direct_args: usize,
    pub returns: Oid,
    /// The output columns. With several, each result is a `Value::Record`; with one, it is the plain value.
    pub columns: Arc<[Field]>,
    pub returns_set: bool,
    /// When called with a column definition list, the body gets one more argument: a row of NULLs with those columns.
    pub takes_columns: bool,
    /// The caller gives NULL, no rows, or for an aggregate skips the row, if an argument is NULL. Spread variadic
    /// arguments count too.
    pub strict: bool,
    pub volatility: Volatility,
    /// The extension that must be created before the function is visible.
    pub extension: Option<&'static str>,
    /// PostgreSQL has no function of this name, so a schema may well define its own. That one wins where it fits.
    pub yields: bool,
    /// Set on an operator that is exactly this comparison of [`Value`]s. It may use indexes and hash joins.
    pub comparison: Option<Comparison>,
    pub body: Body,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionKind {
    Function,
    /// Prefix with one argument, infix with two.
    Operator,
    Aggregate,
    OrderedSet,
    Window,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Volatility {
    Immutable,
    Stable,
    Volatile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// The comparison that an operator with this name makes.
    pub fn named(operator: &str) -> Option<Comparison> {
        Some(match operator {
            "=" => Comparison::Equal,
            "<>" => Comparison::NotEqual,
            "<" => Comparison::Less,
            "<=" => Comparison::LessOrEqual,
            ">" => Comparison::Greater,
            ">=" => Comparison::GreaterOrEqual,
            _ => return None,
        })
    }

    #[inline]
    pub fn holds(self, order: Ordering) -> bool {
        match self {
            Comparison::Equal => order.is_eq(),
            Comparison::NotEqual => order.is_ne(),
            Comparison::Less => order.is_lt(),
            Comparison::LessOrEqual => order.is_le(),
            Comparison::Greater => order.is_gt(),
            Comparison::GreaterOrEqual => order.is_ge(),
        }
    }
}

pub type Rows = Box<dyn Iterator<Item = Result<Value>>>;
pub(crate) type Scalar = fn(&Call, &[Value]) -> Result<Value>;

#[derive(Clone, Copy, Debug)]
pub enum Body {
    Scalar(Scalar),
    Set(fn(&Call, &[Value]) -> Result<Rows>),
    Aggregate(fn(&Call) -> Box<dyn Accumulator>),
    /// Takes the direct arguments and the group.
    OrderedSet(fn(&Call, &[Value], &SortedInput) -> Result<Value>),
    /// Run by whoever declared it, under that number.
    Host(u32),
}

/// What a body may know about the call.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub env: &'a dyn Env,
    /// The actual type of each argument, after coercion and with polymorphism resolved.
    pub arg_types: &'a [Type],
    pub result: Type,
}

pub trait Accumulator: Send {
    fn update(&mut self, call: &Call, args: &[Value]) -> Result<()>;

    /// Takes back an earlier `update`, so that a window can slide. False, with nothing done, if that would not be exact.
    fn retract(&mut self, _args: &[Value]) -> bool {
        false
    }

    /// The result so far. More rows may follow, as in a window.
    fn finish(&self, call: &Call) -> Result<Value>;

    /// About how much memory the state holds, if that grows with the input.
    fn heap_bytes(&self) -> usize {
        0
    }
}

/// The rows of a group in their `WITHIN GROUP` order, NULLs included.
pub struct SortedInput<'a> {
    pub rows: &'a [Vec<Value>],
    pub compare: &'a dyn Fn(&[Value], &[Value]) -> Ordering,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CastContext {
    Implicit,
    Assignment,
    Explicit,
}

#[derive(Clone, Copy, Debug)]
pub struct Cast<'a> {
    pub from: Oid,
    pub to: Oid,
    pub context: CastContext,
    /// Takes one argument, and the target's modifier in `Call::result`. `None` if the value is unchanged. Either
    /// way, [`crate::apply_typmod`] follows.
    pub function: Option<&'a Function>,
}

#[derive(Default)]
pub struct Registry {
    entries: Vec<Function>,
    by_name: HashMap<String, Vec<usize>>,
    by_oid: HashMap<Oid, usize>,
    casts: HashMap<(Oid, Oid), (CastContext, Option<usize>)>,
}

impl Registry {
    /// Everything that needs no more than an [`Env`].
    pub fn builtin() -> Registry {
        let mut registry = Registry::default();
        crate::functions::declare(&mut registry);
        registry
    }

    /// Every function and operator.
    pub fn all(&self) -> &[Function] {
        &self.entries
    }

    /// The overloads of a function or an operator. The two never share a name.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Function> + use<'_> {
        self.by_name.get(name).into_iter().flatten().map(|&index| &self.entries[index])
    }

    pub fn by_oid(&self, oid: Oid) -> Option<&Function> {
        self.by_oid.get(&oid).map(|&index| &self.entries[index])
    }

    pub fn by_signature(&self, signature: &str) -> Option<&Function> {
        self.by_oid(signature_oid(signature)).filter(|function| function.signature == signature)
    }

    pub fn cast(&self, from: Oid, to: Oid) -> Option<Cast<'_>> {
        let &(context, index) = self.casts.get(&(from, to))?;
        Some(Cast { from, to, context, function: index.map(|index| &self.entries[index]) })
    }

    /// Every cast, ordered by source and target.
    pub fn casts(&self) -> Vec<Cast<'_>> {
        let mut casts: Vec<_> = self.casts.keys().filter_map(|&(from, to)| self.cast(from, to)).collect();
        casts.sort_by_key(|cast| (cast.from, cast.to));
        casts
    }

    /// Declares a function, or an operator if the declaration has no parentheses.
    ///
    /// Panics if it is malformed or repeats another.
    pub fn declare(&mut self, declaration: &str, body: Body) -> &mut Function {
        let function = parse_declaration(declaration, body);
        let index = self.entries.len();
        if let Some(other) = self.by_oid.insert(function.oid, index) {
            panic!("{} has the oid of {}", function.signature, self.entries[other].signature);
        }
        self.by_name.entry(function.name.clone()).or_default().push(index);
        self.entries.push(function);
        &mut self.entries[index]
    }

    pub(crate) fn declared_since(&mut self, first: usize) -> &mut [Function] {
        &mut self.entries[first..]
    }

    pub fn host(&mut self, declaration: &str, number: u32) -> &mut Function {
        self.declare(declaration, Body::Host(number))
    }

    /// Declares a function or an operator that gives one value.
    pub fn scalar(&mut self, declaration: &str, body: Scalar) -> &mut Function {
        self.declare(declaration, Body::Scalar(body))
    }

    pub fn set(&mut self, declaration: &str, body: fn(&Call, &[Value]) -> Result<Rows>) -> &mut Function {
        self.declare(declaration, Body::Set(body))
    }

    pub fn aggregate(&mut self, declaration: &str, start: fn(&Call) -> Box<dyn Accumulator>) -> &mut Function {
        self.declare(declaration, Body::Aggregate(start))
    }

    /// Declares a cast, and its function under the name of the target type.
    pub fn cast_with(&mut self, from: &str, to: &str, context: CastContext, body: Body) -> &mut Function {
        self.cast_named(to, from, to, context, body)
    }

    pub(crate) fn cast_named(
        &mut self,
        name: &str,
        from: &str,
        to: &str,
        context: CastContext,
        body: Body,
    ) -> &mut Function {
        self.casts.insert((type_named(from), type_named(to)), (context, Some(self.entries.len())));
        self.declare(&format!("{name}({from}) -> {to}"), body)
    }

    /// Declares a cast that leaves the value as it is.
    pub fn relabel(&mut self, from: &str, to: &str, context: CastContext) {
        self.casts.insert((type_named(from), type_named(to)), (context, None));
    }
}

impl Function {
    /// Runs the body even when an argument is NULL.
    pub fn lax(&mut self) -> &mut Function {
        self.strict = false;
        self
    }

    pub fn stable(&mut self) -> &mut Function {
        self.volatility = Volatility::Stable;
        self
    }

    pub fn volatile(&mut self) -> &mut Function {
        self.volatility = Volatility::Volatile;
        self
    }

    pub fn window(&mut self) -> &mut Function {
        self.kind = FunctionKind::Window;
        self.lax()
    }

    pub fn in_extension(&mut self, extension: &'static str) -> &mut Function {
        self.extension = Some(extension);
        self
    }
}

/// An FNV-1a hash, in a range that the catalog never allocates from.
fn signature_oid(signature: &str) -> Oid {
    let hash = signature.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    0x7000_0000 | hash >> 4
}

fn type_named(name: &str) -> Oid {
    let info = builtin_type_named(name.trim_end_matches("[]")).unwrap_or_else(|| panic!("no type is named {name:?}"));
    if name.ends_with("[]") { info.array } else { info.oid }
}

fn parse_declaration(declaration: &str, body: Body) -> Function {
    let (head, result) = declaration.rsplit_once(" -> ").expect("a declaration has a result");
    let (name, kind, args): (_, _, Vec<&str>) = match head.strip_suffix(')').and_then(|head| head.split_once('(')) {
        Some((name, args)) => {
            let kind = match body {
                Body::Aggregate(_) => FunctionKind::Aggregate,
                Body::OrderedSet(_) => FunctionKind::OrderedSet,
                _ => FunctionKind::Function,
            };
            (name, kind, args.split(", ").filter(|arg| !arg.is_empty()).collect())
        }
        None => {
            let mut words: Vec<_> = head.split(' ').collect();
            (words.remove(words.len() - 2), FunctionKind::Operator, words)
        }
    };
    let (returns, columns) = parse_result(result.trim_start_matches("setof "));
    let mut function = Function {
        oid: oid::INVALID,
        signature: String::new(),
        name: name.to_owned(),
        kind,
        args: Vec::new(),
        arg_names: Vec::new(),
        defaults: Vec::new(),
        variadic: None,
        direct_args: 0,
        returns,
        columns,
        returns_set: result.starts_with("setof "),
        takes_columns: false,
        strict: true,
        volatility: Volatility::Immutable,
        extension: None,
        yields: false,
        comparison: None,
        body,
    };
    let type_names: Vec<_> = args.into_iter().map(|arg| parse_argument(arg, &mut function)).collect();
    function.signature = format!("{name}({})", type_names.join(","));
    function.oid = signature_oid(&function.signature);
    function
}

/// Adds `[variadic] [name] type [= default]` to the function, and returns the type's name.
fn parse_argument<'a>(text: &'a str, function: &mut Function) -> &'a str {
    let (arg, default) = text.split_once(" = ").map_or((text, None), |(arg, default)| (arg, Some(default)));
    let plain = arg.trim_start_matches("variadic ");
    let (name, type_name) = plain.split_once(' ').unwrap_or(("", plain));
    let type_oid = type_named(type_name);
    if plain != arg {
        function.variadic = Some(match type_oid {
            oid::ANY => oid::ANY,
            oid::ANYARRAY => oid::ANYELEMENT,
            oid::ANYCOMPATIBLEARRAY => oid::ANYCOMPATIBLE,
            array => builtin_type(array).expect("the type was found by name").element,
        });
    }
    function.defaults.extend(default.map(|text| match text {
        "null" => Value::Null,
        _ => crate::input(text.trim_matches('\''), Type::of(type_oid), &PlainEnv::default()).expect("a valid default"),
    }));
    function.args.push(type_oid);
    function.arg_names.push(name.to_owned());
    type_name
}

fn parse_result(result: &str) -> (Oid, Arc<[Field]>) {
    let Some(list) = result.strip_prefix('(') else { return (type_named(result), Arc::default()) };
    let columns = Field::list(list.trim_end_matches(')').split(", ").map(|column| {
        let (name, type_name) = column.split_once(' ').expect("a column has a name and a type");
        (name, Type::of(type_named(type_name)))
    }));
    (if let [only] = &*columns { only.ty.oid } else { oid::RECORD }, columns)
}
