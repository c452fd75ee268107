//! The functions and operators of `pg_trgm`.

use crate::search::trigram::{self, EXTENSION, Measure, Trigram};
use crate::{Call, Registry, Result, Value};

pub(super) fn declare(registry: &mut Registry) {
    let first = registry.all().len();
    measure::<{ Measure::Whole as usize }>(registry, "similarity", ["%", "<->"], None);
    measure::<{ Measure::Word as usize }>(registry, "word_similarity", ["<%", "<<->"], Some(["%>", "<->>"]));
    measure::<{ Measure::StrictWord as usize }>(
        registry,
        "strict_word_similarity",
        ["<<%", "<<<->"],
        Some(["%>>", "<->>>"]),
    );
    registry.define("show_trgm(text) -> text[]", |call, args| {
        Ok(Value::array(trigram::of_text(args[0].as_str(), call.env)?.into_iter().map(Trigram::text)))
    });
    registry
        .define("show_limit() -> float4", |call, _| Ok((Measure::Whole.threshold(call.env) as f32).into()))
        .stable();
    registry.since(first).extension(EXTENSION);
}

/// Each pair of operators is a test and a distance. The second pair takes its operands the other way round.
fn measure<const MEASURE: usize>(
    registry: &mut Registry,
    name: &str,
    operators: [&str; 2],
    swapped: Option<[&str; 2]>,
) {
    let both = |operator: &str, suffix: &str, result: &str| {
        format!("text {operator} text -> {result}; {name}_{suffix}(text, text) -> {result}")
    };
    registry.define(&format!("{name}(text, text) -> float4"), |call, args| {
        similarity::<MEASURE, 0>(call, args).map(Value::from)
    });
    registry.define(&both(operators[0], "op", "bool"), is_similar::<MEASURE, 0>).stable();
    let suffix = if swapped.is_some() { "dist_op" } else { "dist" };
    registry.define(&both(operators[1], suffix, "float4"), distance::<MEASURE, 0>);
    if let Some(operators) = swapped {
        registry.define(&both(operators[0], "commutator_op", "bool"), is_similar::<MEASURE, 1>).stable();
        registry.define(&both(operators[1], "dist_commutator_op", "float4"), distance::<MEASURE, 1>);
    }
}

/// `SOUGHT` is the position of the argument that is looked for in the other.
fn similarity<const MEASURE: usize, const SOUGHT: usize>(call: &Call, args: &[Value]) -> Result<f32> {
    Measure::ALL[MEASURE].similarity(args[SOUGHT].as_str(), args[1 - SOUGHT].as_str(), call.env)
}

fn is_similar<const MEASURE: usize, const SOUGHT: usize>(call: &Call, args: &[Value]) -> Result<Value> {
    Ok((f64::from(similarity::<MEASURE, SOUGHT>(call, args)?) >= Measure::ALL[MEASURE].threshold(call.env)).into())
}

fn distance<const MEASURE: usize, const SOUGHT: usize>(call: &Call, args: &[Value]) -> Result<Value> {
    Ok((1.0 - similarity::<MEASURE, SOUGHT>(call, args)?).into())
}
