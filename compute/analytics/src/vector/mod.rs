//! Expressions over whole batches.
//!
//! An operation has a kernel only where that provably gives what the row executor would. Everything else calls the row
//! executor's own functions, `rowwise`.

pub mod arithmetic;
mod compare;
mod logic;
mod rowwise;
mod time;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{Float64Type, Int64Type};
pub use logic::only_where;
use tarn_sql::expr::{Call, Cast, CastMethod, Expr, Slot};
use tarn_types::{Comparison, Result, Type, TypeCatalog, Value, apply_typmod, input, output_string};

use crate::context::Context;
use crate::error::{failed, from_arrow};
use crate::form::{Bounds, Form, Unit};

/// Rows whose columns may be made only when they are asked for.
pub trait Input {
    fn rows(&self) -> usize;
    fn array(&self, position: usize) -> Result<ArrayRef>;
}

impl Input for RecordBatch {
    fn rows(&self) -> usize {
        self.num_rows()
    }

    fn array(&self, position: usize) -> Result<ArrayRef> {
        Ok(self.column(position).clone())
    }
}

type Compute = dyn Fn(&dyn Input) -> Result<ArrayRef> + Send + Sync;

#[derive(Clone)]
pub struct Vector {
    pub form: Form,
    /// It must be computed for no row that the row executor would spare it.
    pub may_fail: bool,
    pub shape: Shape,
    compute: Arc<Compute>,
}

/// What a scan or a kernel can make use of.
#[derive(Clone)]
pub enum Shape {
    Other,
    Constant(Value),
    Column(usize),
    /// True exactly where a column of counts is within the bounds.
    Within(usize, Bounds),
    /// True only where a column equals one of the values, which are in its form.
    Among(usize, Arc<[Value]>),
    /// A function of these, computed a row at a time.
    Rowwise(Arc<[Vector]>, Arc<dyn rowwise::Apply>),
}

impl Vector {
    pub fn new(
        form: Form,
        may_fail: bool,
        compute: impl Fn(&dyn Input) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self { form, may_fail, shape: Shape::Other, compute: Arc::new(compute) }
    }

    pub fn column(position: usize, form: Form) -> Self {
        Self { shape: Shape::Column(position), ..Self::new(form, false, move |input| input.array(position)) }
    }

    pub fn null(form: Form) -> Self {
        let nulls = move |input: &dyn Input| Ok(new_null_array(&form.data_type(), input.rows()));
        Self { shape: Shape::Constant(Value::Null), ..Self::new(form, false, nulls) }
    }

    /// For a value that is not NULL.
    pub fn constant(value: Value) -> Self {
        let (form, shape) = (Form::of_values([&value]).expect("it is not NULL"), Shape::Constant(value.clone()));
        let repeat = move |input: &dyn Input| match (&value, Unit::of(&value)) {
            (_, Some((_, count))) if let Ok(count) = count.try_into() => {
                Ok(Arc::new(Int64Array::from_value(count, input.rows())) as ArrayRef)
            }
            (Value::Bool(value), _) => Ok(Arc::new(BooleanArray::new(logic::filled(*value, input.rows()), None)) as _),
            _ => take(&form.array([&value])?, &UInt32Array::from_value(0, input.rows()), None).map_err(from_arrow),
        };
        Self { shape, ..Self::new(form, false, repeat) }
    }

    pub fn evaluate(&self, input: &dyn Input) -> Result<ArrayRef> {
        (self.compute)(input)
    }

    pub fn as_constant(&self) -> Option<&Value> {
        if let Shape::Constant(value) = &self.shape { Some(value) } else { None }
    }

    pub fn is_null(&self) -> bool {
        self.as_constant().is_some_and(Value::is_null)
    }

    /// Applies a kernel that cannot fail on any value.
    pub fn map(self, form: Form, kernel: impl Fn(ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static) -> Self {
        Self::new(form, self.may_fail, move |input| kernel(self.evaluate(input)?))
    }

    pub fn zip(
        self,
        other: Self,
        form: Form,
        kernel: impl Fn(ArrayRef, ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self::new(form, self.may_fail || other.may_fail, move |input| {
            kernel(self.evaluate(input)?, other.evaluate(input)?)
        })
    }

    /// In a form that holds all of its values.
    #[must_use]
    pub fn converted(self, to: Form) -> Self {
        match self.form {
            _ if self.is_null() => Self::null(to),
            from if from.data_type() == to.data_type() => Self { form: to, ..self },
            from => self.map(to, move |array| from.convert(array, to)),
        }
    }

    /// Something that Arrow orders as SQL does the values. It is only to be compared.
    #[must_use]
    pub fn sort_key(self) -> Self {
        match self.form {
            form if form.is_ordered() => self,
            // Adding zero makes the two zeros one.
            Form::Float { .. } => self.map_floats(|number| float_rank(number + 0.0)),
            form => self.map(Form::Encoded { is_exact: true }, move |array| form.keys(&array)),
        }
    }

    /// The same, for equality alone.
    #[must_use]
    pub fn hash_key(self) -> Self {
        if self.form.is_exact() { self } else { self.sort_key() }
    }

    #[must_use]
    pub fn map_floats(self, rank: impl Fn(f64) -> i64 + Send + Sync + 'static) -> Self {
        self.map(Form::Count(Unit::Integer, Bounds::NARROW), move |array| {
            Ok(Arc::new(array.as_primitive::<Float64Type>().unary::<_, Int64Type>(&rank)))
        })
    }
}

/// Orders floats, with every NaN as one value above all others.
pub fn float_rank(number: f64) -> i64 {
    let bits = if number.is_nan() { f64::NAN.abs() } else { number }.to_bits() as i64;
    bits ^ (bits >> 63 & i64::MAX)
}

pub fn ranked_float(rank: i64) -> f64 {
    f64::from_bits((rank ^ (rank >> 63 & i64::MAX)) as u64)
}

#[derive(Clone)]
pub struct Compiler<'a> {
    columns: &'a [(Slot, Form)],
    context: &'a Arc<Context>,
    /// About how many rows will be computed.
    rows: f64,
    /// Within the conditions of a `CASE x`.
    operand: Option<Vector>,
}

impl<'a> Compiler<'a> {
    pub fn new(columns: &'a [(Slot, Form)], context: &'a Arc<Context>, rows: f64) -> Self {
        Self { columns, context, rows, operand: None }
    }

    pub fn form_of(&self, ty: Type) -> Form {
        Form::of_type(self.context.base_oid(ty.oid))
    }

    pub fn compile_all<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Vector>> {
        exprs.into_iter().map(|expr| self.compile(expr)).collect()
    }

    pub fn compile(&self, expr: &Expr) -> Result<Vector> {
        Ok(match expr {
            Expr::Const(constant) if constant.value.is_null() => Vector::null(self.form_of(constant.ty)),
            Expr::Const(constant) => Vector::constant(constant.value.clone()),
            Expr::Column(slot, ty) => match self.columns.iter().position(|column| column.0 == *slot) {
                Some(position) => Vector::column(position, self.columns[position].1),
                None => Vector::null(self.form_of(*ty)),
            },
            Expr::Operand(_) => self.operand.clone().ok_or_else(|| failed("an operand is outside its CASE"))?,
            Expr::Collate(inner, _) => self.compile(inner)?,
            Expr::Call(call) => self.call(call, self.compile_all(&call.args)?),
            Expr::Cast(cast) => self.cast(cast, self.compile(&cast.input)?),
            Expr::And(terms) => logic::decide(false, self.compile_all(terms)?),
            Expr::Or(terms) => logic::decide(true, self.compile_all(terms)?),
            Expr::Not(inner) => logic::not(self.compile(inner)?),
            Expr::Test(inner, test) => self.test(self.compile(inner)?, *test),
            Expr::Case(_) | Expr::Coalesce(..) => self.choice(expr, &|result| result)?,
            Expr::Quantified { call, all } => self.quantified(call, *all, self.compile_all(&call.args)?),
            Expr::Distinct(call) => {
                let equals = self.function(call);
                self.rowwise(self.compile_all(&call.args)?, Form::Bool, move |pair| {
                    Ok(Value::Bool(match (pair[0].is_null(), pair[1].is_null()) {
                        (false, false) => !equals(pair)?.is_true(),
                        (left, right) => left != right,
                    }))
                })
            }
            Expr::NullIf(call) => {
                let pair = self.compile_all(&call.args)?;
                let (value, is_equal) = (pair[0].clone(), self.call(call, pair));
                logic::case(vec![(is_equal, Vector::null(value.form))], value)
            }
            Expr::Extreme { greatest, args, ty } => {
                let greatest = *greatest;
                self.rowwise(self.compile_all(args)?, self.form_of(*ty), move |values| {
                    let values = values.iter().filter_map(Value::non_null);
                    let better = |best, value| if value != best && (value > best) == greatest { value } else { best };
                    Ok(values.reduce(better).cloned().into())
                })
            }
            _ => return Err(failed("the planner gave it an expression that it lacks")),
        })
    }

    /// Compiles a `CASE` or a `COALESCE` with a change to each of its possible results. Anything else is its own result.
    pub fn choice(&self, expr: &Expr, change: &dyn Fn(Vector) -> Vector) -> Result<Vector> {
        Ok(match expr {
            Expr::Case(case) => {
                let operand = case.operand.as_ref().map(|operand| self.compile(operand)).transpose()?;
                let conditions = Self { operand: operand.or_else(|| self.operand.clone()), ..self.clone() };
                let arms =
                    case.arms.iter().map(|(when, then)| Ok((conditions.compile(when)?, self.choice(then, change)?)));
                logic::case(arms.collect::<Result<_>>()?, self.choice(&case.otherwise, change)?)
            }
            Expr::Coalesce(args, ty) => logic::coalesce(
                args.iter().map(|arg| self.choice(arg, change)).collect::<Result<_>>()?,
                self.form_of(*ty),
            ),
            _ => change(self.compile(expr)?),
        })
    }

    fn call(&self, call: &Call, args: Vec<Vector>) -> Vector {
        let function = call.builtin().expect("the planner offloads only built-in functions");
        let fast = match (&args[..], function.name.as_str()) {
            _ if function.strict && args.iter().any(Vector::is_null) && !args.iter().any(|arg| arg.may_fail) => {
                Some(Vector::null(self.form_of(call.ty)))
            }
            ([left, right], name) if let Some(comparison) = Comparison::named(name) => {
                self.compare(call, comparison, left, right)
            }
            ([text, pattern], name @ ("~~" | "!~~")) => {
                compare::like(text, pattern).map(|matches| if name == "~~" { matches } else { logic::not(matches) })
            }
            ([left, right], name) => self.arithmetic(call, name, left, right),
            ([text], "length" | "char_length" | "character_length") if text.form == Form::Text => {
                Some(length(text.clone()))
            }
            _ => None,
        };
        fast.or_else(|| self.by_period(call, &args))
            .unwrap_or_else(|| self.rowwise(args, self.form_of(call.ty), self.function(call)))
    }

    fn cast(&self, cast: &Cast, value: Vector) -> Vector {
        let (from, to, form) = (cast.input.ty(), cast.ty, self.form_of(cast.ty));
        match cast.method {
            CastMethod::Function(function) => arithmetic::cast(&value, from.oid, to.oid).unwrap_or_else(|| {
                let call = Call::new(tarn_sql::expr::Callee::Builtin(function), vec![Expr::null(from)], to);
                if let Some(date) = self.by_period(&call, std::slice::from_ref(&value)) {
                    return date;
                }
                let convert = self.function(&call);
                self.rowwise(vec![value], form, move |args| {
                    args[0].non_null().map_or(Ok(Value::Null), |_| convert(args))
                })
            }),
            CastMethod::Text => {
                let context = self.context.clone();
                self.rowwise(vec![value], form, move |args| match &args[0] {
                    Value::Null => Ok(Value::Null),
                    value => input(&output_string(value, from.oid, &*context), to, &*context),
                })
            }
            CastMethod::Typmod { explicit } => self.rowwise(vec![value], form, move |args| match &args[0] {
                Value::Null => Ok(Value::Null),
                value => apply_typmod(value.clone(), to, explicit),
            }),
            _ => value,
        }
    }
}

fn length(text: Vector) -> Vector {
    text.map(Form::Count(Unit::Integer, Bounds::new(0, tarn_types::MAX_VALUE_BYTES as i128)), |array| {
        Ok(Arc::new(Int64Array::from_unary(array.as_string_view(), |text| text.chars().count() as i64)))
    })
}

/// Where a condition is true, and not false or NULL.
pub fn trues(condition: &dyn Array) -> arrow::buffer::BooleanBuffer {
    let condition = condition.as_boolean();
    condition.nulls().map_or_else(|| condition.values().clone(), |nulls| condition.values() & nulls.inner())
}
