//! The functions of text search that run a query, change a setting or serve as triggers.

use std::collections::BTreeMap;

use tarn_sql::expr::Call;
use tarn_types::search::Weight;
use tarn_types::search::trigram::{self, Measure};
use tarn_types::{Oid, Result, TypeCatalog, Value, oid, output_string};

use super::Hosts;
use super::properties::result_row;
use crate::Context;
use crate::reading::Query;
use crate::session::settings::Scope;

pub fn declare(hosts: &mut Hosts) {
    for arguments in ["query text", "query text, weights text"] {
        hosts.set(&format!("ts_stat({arguments}) -> setof (word text, ndoc int4, nentry int4)"), statistics).volatile();
    }
    hosts.scalar("ts_rewrite(tsquery, text) -> tsquery", rewrite).volatile();
    for name in ["tsvector_update_trigger", "tsvector_update_trigger_column"] {
        let refuse = |_: &Context, _: &Call, _: &[Value]| {
            bail!(FEATURE_NOT_SUPPORTED, "trigger functions can only be called as triggers")
        };
        hosts.scalar(&format!("{name}() -> trigger"), refuse).volatile();
    }
    let bm25 = hosts.reading_scalar(
        "bm25(document tsvector, query tsquery, index regclass) -> float8",
        |cx, _, args, frame| {
            Ok(crate::search::bm25(cx, frame, args[2].as_oid(), &args[1])?.of(args[0].as_tsvector()).into())
        },
    );
    bm25.yields = true;
    hosts.scalar("set_limit(float4) -> float4", set_limit).volatile().in_extension(trigram::EXTENSION);
}

fn set_limit(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let limit = output_string(&args[0], oid::FLOAT4, cx);
    cx.session.set(Measure::Whole.setting(), Some(&limit), Scope::Session).map(|()| args[0].clone())
}

/// Runs a query that only reads. One whose columns are not of these types is refused with the `rule`.
fn each_row(cx: &Context, sql: &str, types: &[Oid], rule: &str, visit: &mut dyn FnMut(&[Value])) -> Result<()> {
    let query = Query::new(cx, sql, &[])?;
    if !query.plan.columns.iter().map(|column| cx.base_oid(column.ty.oid)).eq(types.iter().copied()) {
        bail!(INVALID_PARAMETER_VALUE, "{rule}");
    }
    query.run(&cx.transaction.view()?, Vec::new(), &mut |row| {
        visit(row);
        Ok(())
    })
}

/// For each lexeme, the number of documents that have it and of its occurrences.
fn statistics(cx: &Context, call: &Call, args: &[Value]) -> Result<Vec<Value>> {
    let weights: Vec<Weight> = args.get(1).map_or("", Value::as_str).chars().filter_map(Weight::from_letter).collect();
    let mut counts = BTreeMap::<String, (usize, usize)>::new();
    let rule = "ts_stat query must return one tsvector column";
    each_row(cx, args[0].as_str(), &[oid::TSVECTOR], rule, &mut |row| {
        for (lexeme, positions) in row[0].non_null().into_iter().flat_map(|vector| vector.as_tsvector().entries()) {
            let occurrences = match weights[..] {
                [] => positions.len().max(1),
                _ => positions.iter().filter(|position| weights.contains(&position.weight())).count(),
            };
            if occurrences > 0 {
                let count = counts.entry(lexeme.to_owned()).or_default();
                *count = (count.0 + 1, count.1 + occurrences);
            }
        }
    })?;
    let rows = counts.into_iter().rev();
    Ok(rows.map(|(word, count)| result_row(call, vec![word.into(), count.0.into(), count.1.into()])).collect())
}

fn rewrite(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let (mut rows, rule) = (Vec::new(), "ts_rewrite query must return two tsquery columns");
    each_row(cx, args[1].as_str(), &[oid::TSQUERY; 2], rule, &mut |row| rows.push(row.to_vec()))?;
    rows.retain(|row| !row.iter().any(Value::is_null));
    let rules: Vec<_> = rows.iter().map(|row| (row[0].as_tsquery(), row[1].as_tsquery())).collect();
    args[0].as_tsquery().rewrite_all(&rules, cx).map(Value::from)
}
