//! The functions, operators and casts of pgvector.

use crate::CastContext::{Assignment, Implicit};
use crate::registry::Scalar;
use crate::vector::{self, EXTENSION, Metric};
use crate::{Accumulator, Bits, Body, Call, Registry, Result, Value};

const TYPES: &[&str] = &["vector", "halfvec"];

pub(super) fn declare(registry: &mut Registry) {
    let first = registry.all().len();
    distances(registry);
    arithmetic(registry);
    casts(registry);
    registry.define_for(TYPES, "vector_dims($) -> int4", |_, args| Ok(args[0].as_vector().len().into()));
    registry.define("vector_norm(vector) -> float8; l2_norm(halfvec) -> float8", |_, args| Ok(norm(&args[0]).into()));
    registry.define_for(TYPES, "l2_normalize($) -> $", |call, args| {
        let norm = Some(norm(&args[0])).filter(|norm| *norm > 0.0).unwrap_or(f64::INFINITY);
        result(call, args[0].as_vector().iter().map(|element| (f64::from(*element) / norm) as f32))
    });
    registry.define_for(TYPES, "binary_quantize($) -> bit", |_, args| {
        Ok(args[0].as_vector().iter().map(|element| *element > 0.0).collect::<Bits>().into())
    });
    registry.define_for(TYPES, "subvector($, int4, int4) -> $", |call, args| {
        let wanted = args[1].as_int()..args[1].as_int() + args[2].as_int();
        result(call, (1..).zip(args[0].as_vector()).filter(|(at, _)| wanted.contains(at)).map(|(_, element)| *element))
    });
    registry.define_for(TYPES, "$ || $ -> $; $_concat($, $) -> $", |call, args| {
        result(call, args.iter().flat_map(Value::as_vector).copied())
    });
    registry.define_for(TYPES, "$_cmp($, $) -> int4", |_, args| Ok(Value::Int(args[0].cmp(&args[1]) as i64)));
    registry.define_for(TYPES, "$_send($) -> bytea", super::general::send);
    registry.declare_for(TYPES, "sum($) -> $", Body::Aggregate(|_| Box::new(Sum::<false>::default())));
    registry.declare_for(TYPES, "avg($) -> $", Body::Aggregate(|_| Box::new(Sum::<true>::default())));
    registry.since(first).extension(EXTENSION);
}

fn distances(registry: &mut Registry) {
    fn by<const METRIC: usize>(_: &Call, args: &[Value]) -> Result<Value> {
        pair(args).map(|(a, b)| Metric::ALL[METRIC].distance(a, b).into())
    }
    let measures: [(&str, Scalar); 4] = [
        ("l2_distance", by::<0>),
        ("$_negative_inner_product", by::<1>),
        ("cosine_distance", by::<2>),
        ("l1_distance", by::<3>),
    ];
    for ((name, body), metric) in measures.into_iter().zip(Metric::ALL) {
        registry.define_for(TYPES, &format!("$ {} $ -> float8; {name}($, $) -> float8", metric.operator()), body);
    }
    registry.define_for(TYPES, "inner_product($, $) -> float8", |_, args| {
        pair(args).map(|(a, b)| f64::from(tarn_simd::dot(a, b)).into())
    });
    registry.define_for(TYPES, "$_l2_squared_distance($, $) -> float8", |_, args| {
        pair(args).map(|(a, b)| f64::from(tarn_simd::squared_distance(a, b)).into())
    });
    registry.define("bit <~> bit -> float8; hamming_distance(bit, bit) -> float8", |_, args| {
        count_bits(args, |a, b| a ^ b).map(Value::from)
    });
    registry.define("bit <%> bit -> float8; jaccard_distance(bit, bit) -> float8", |_, args| {
        Ok((1.0 - count_bits(args, |a, b| a & b)? / count_bits(args, |a, b| a | b)?.max(1.0)).into())
    });
}

fn arithmetic(registry: &mut Registry) {
    fn combine(call: &Call, args: &[Value], operation: fn(f32, f32) -> f32) -> Result<Value> {
        let (a, b) = pair(args)?;
        result(call, a.iter().zip(b).map(|(a, b)| operation(*a, *b)))
    }
    registry.define_for(TYPES, "$ + $ -> $; $_add($, $) -> $", |call, args| combine(call, args, |a, b| a + b));
    registry.define_for(TYPES, "$ - $ -> $; $_sub($, $) -> $", |call, args| combine(call, args, |a, b| a - b));
    registry.define_for(TYPES, "$ * $ -> $; $_mul($, $) -> $", |call, args| {
        let (a, b) = pair(args)?;
        if a.iter().zip(b).any(|(a, b)| *a != 0.0 && *b != 0.0 && vector::round(a * b, call.result.oid) == 0.0) {
            bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: underflow");
        }
        combine(call, args, |a, b| a * b)
    });
}

fn casts(registry: &mut Registry) {
    let convert = Body::Scalar(|call, args| vector::new(args[0].as_vector().to_vec(), call.result.oid));
    registry.cast_with("vector", "halfvec", Implicit, convert);
    registry.cast_with("halfvec", "vector", Assignment, convert);
    for (ty, context) in TYPES.iter().zip([Implicit, Assignment]) {
        let to_array = Body::Scalar(|_, args| Ok(Value::array(args[0].as_vector().iter().copied())));
        registry.cast_named(&format!("{ty}_to_float4"), ty, "float4[]", context, to_array);
        for array in ["int4[]", "float4[]", "float8[]", "numeric[]"] {
            registry.cast_with(array, ty, Assignment, Body::Scalar(from_array));
        }
    }
}

fn from_array(call: &Call, args: &[Value]) -> Result<Value> {
    if args[0].as_array().dimensions.len() > 1 {
        bail!(DATA_EXCEPTION, "array must be 1-D");
    }
    let element = |value: &Value| match value {
        Value::Null => bail!(NULL_VALUE_NOT_ALLOWED, "array must not contain nulls"),
        Value::Int(whole) => Ok(*whole as f32),
        Value::Numeric(number) => crate::io::number::parse_float(&number.to_string(), "real"),
        float => Ok(float.as_float() as f32),
    };
    vector::new(args[0].as_array().elements.iter().map(element).collect::<Result<_>>()?, call.result.oid)
}

fn pair(args: &[Value]) -> Result<(&[f32], &[f32])> {
    let (a, b) = (args[0].as_vector(), args[1].as_vector());
    if a.len() == b.len() {
        Ok((a, b))
    } else {
        bail!(DATA_EXCEPTION, "different vector dimensions {} and {}", a.len(), b.len())
    }
}

fn count_bits(args: &[Value], combine: impl Fn(u8, u8) -> u8) -> Result<f64> {
    let (a, b) = (args[0].as_bits(), args[1].as_bits());
    if a.length() != b.length() {
        bail!(DATA_EXCEPTION, "different bit lengths {} and {}", a.length(), b.length());
    }
    Ok(a.bytes().iter().zip(b.bytes()).map(|(a, b)| u64::from(combine(*a, *b).count_ones())).sum::<u64>() as f64)
}

fn norm(value: &Value) -> f64 {
    value.as_vector().iter().map(|element| f64::from(*element).powi(2)).sum::<f64>().sqrt()
}

fn result(call: &Call, elements: impl Iterator<Item = f32>) -> Result<Value> {
    let elements: Vec<f32> = elements.map(|element| vector::round(element, call.result.oid)).collect();
    if elements.iter().any(|element| element.is_infinite()) {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow");
    }
    vector::new(elements, call.result.oid)
}

#[derive(Default)]
struct Sum<const AVERAGES: bool> {
    sums: Vec<f64>,
    count: f64,
}

impl<const AVERAGES: bool> Accumulator for Sum<AVERAGES> {
    fn update(&mut self, _: &Call, args: &[Value]) -> Result<()> {
        let elements = args[0].as_vector();
        if self.count > 0.0 && self.sums.len() != elements.len() {
            bail!(DATA_EXCEPTION, "expected {} dimensions, not {}", self.sums.len(), elements.len());
        }
        self.sums.resize(elements.len(), 0.0);
        self.sums.iter_mut().zip(elements).for_each(|(sum, element)| *sum += f64::from(*element));
        self.count += 1.0;
        Ok(())
    }

    fn finish(&self, call: &Call) -> Result<Value> {
        let divisor = if AVERAGES { self.count } else { 1.0 };
        if self.sums.is_empty() {
            Ok(Value::Null)
        } else {
            result(call, self.sums.iter().map(|sum| (sum / divisor) as f32))
        }
    }

    fn heap_bytes(&self) -> usize {
        size_of_val(&self.sums[..])
    }
}
