//! The functions and operators of full-text search. Those here work on vectors and queries that are already made.

mod text;
mod trigram;

use std::collections::BTreeSet;

use super::rows;
use crate::search::rank::{Ranking, Worths};
use crate::search::{Operator, Position, TsQuery, TsVector, Weight};
use crate::{Body, Call, Field, Oid, Registry, Result, Rows, Type, Value, oid};

pub(super) fn declare(registry: &mut Registry) {
    vectors(registry);
    queries(registry);
    matching(registry);
    text::declare(registry);
    trigram::declare(registry);
    // Reciprocal rank fusion. A NULL is a list in which the row has no rank.
    let fusion = registry.define("rrf(variadic int8[]) -> float8", |_, args| {
        args.iter()
            .filter_map(Value::non_null)
            .try_fold(0.0, |sum, rank| match rank.as_int() {
                rank @ 1.. => Ok(sum + 1.0 / (60.0 + rank as f64)),
                _ => bail!(INVALID_PARAMETER_VALUE, "ranks are counted from 1"),
            })
            .map(Value::from)
    });
    fusion.lax().yielding();
}

fn vectors(registry: &mut Registry) {
    registry.define("length(tsvector) -> int4", |_, args| Ok(args[0].as_tsvector().len().into()));
    registry.define("strip(tsvector) -> tsvector", |_, args| {
        Ok(args[0].as_tsvector().filter_map(|_, _| Some(Vec::new())).into())
    });
    registry.define("tsvector || tsvector -> tsvector; tsvector_concat(tsvector, tsvector) -> tsvector", |_, args| {
        args[0].as_tsvector().concat(args[1].as_tsvector()).map(Value::from)
    });
    registry.define(
        "setweight(tsvector, char) -> tsvector; setweight(tsvector, char, text[]) -> tsvector",
        |_, args| {
            let (new, chosen) = (weight(&args[1])?, args.get(2).map(strings));
            let changed = args[0].as_tsvector().filter_map(|lexeme, positions| {
                let is_chosen = chosen.as_ref().is_none_or(|chosen| chosen.contains(lexeme));
                let change = |old: &Position| if is_chosen { Position::new(old.place().into(), new) } else { *old };
                Some(positions.iter().map(change).collect())
            });
            Ok(changed.into())
        },
    );
    registry.define_for(&["text", "text[]"], "ts_delete(tsvector, $) -> tsvector", |_, args| {
        let deleted = strings(&args[1]);
        Ok(args[0].as_tsvector().filter_map(|lexeme, own| (!deleted.contains(lexeme)).then(|| own.to_vec())).into())
    });
    registry.define("ts_filter(tsvector, char[]) -> tsvector", |_, args| {
        let wanted = present(&args[1], "weight")?.iter().map(weight).collect::<Result<Vec<_>>>()?;
        let filtered = args[0].as_tsvector().filter_map(|_, positions| {
            let kept: Vec<_> = positions.iter().copied().filter(|at| wanted.contains(&at.weight())).collect();
            (!kept.is_empty()).then_some(kept)
        });
        Ok(filtered.into())
    });
    registry.define("tsvector_to_array(tsvector) -> text[]", |_, args| {
        Ok(Value::array(args[0].as_tsvector().entries().map(|(lexeme, _)| lexeme)))
    });
    registry.define("array_to_tsvector(text[]) -> tsvector", |_, args| {
        let lexemes = present(&args[0], "lexeme")?;
        if lexemes.iter().any(|lexeme| lexeme.as_str().is_empty()) {
            bail!(ZERO_LENGTH_CHARACTER_STRING, "lexeme array may not contain empty strings");
        }
        TsVector::new(lexemes.iter().map(|lexeme| (lexeme.as_str().to_owned(), Vec::new())).collect()).map(Value::from)
    });
    registry.set("unnest(tsvector tsvector) -> setof (lexeme text, positions int2[], weights text[])", |_, args| {
        let entries = args[0].as_tsvector().entries().map(|(lexeme, positions)| {
            let list = |show: fn(&Position) -> Value| {
                (!positions.is_empty()).then(|| Value::array(positions.iter().map(show)))
            };
            [
                lexeme.into(),
                list(|at| at.place().into()).into(),
                list(|at| at.weight().letter().to_string().into()).into(),
            ]
        });
        Ok(records([("lexeme", oid::TEXT), ("positions", oid::INT2_ARRAY), ("weights", oid::TEXT_ARRAY)], entries))
    });
}

fn queries(registry: &mut Registry) {
    fn join(args: &[Value], operator: Operator) -> Result<Value> {
        args[0].as_tsquery().join(operator, args[1].as_tsquery()).map(Value::from)
    }
    registry.define("tsquery && tsquery -> tsquery; tsquery_and(tsquery, tsquery) -> tsquery", |_, args| {
        join(args, Operator::And)
    });
    registry.define("tsquery || tsquery -> tsquery; tsquery_or(tsquery, tsquery) -> tsquery", |_, args| {
        join(args, Operator::Or)
    });
    registry.define("tsquery <-> tsquery -> tsquery; tsquery_phrase(tsquery, tsquery) -> tsquery", |_, args| {
        join(args, Operator::Phrase(1))
    });
    registry.define("tsquery_phrase(tsquery, tsquery, int4) -> tsquery", |_, args| {
        join(args, Operator::phrase(args[2].as_int())?)
    });
    registry.define("!! tsquery -> tsquery; tsquery_not(tsquery) -> tsquery", |_, args| {
        args[0].as_tsquery().negated().map(Value::from)
    });
    registry.define("tsquery @> tsquery -> bool; tsq_mcontains(tsquery, tsquery) -> bool", |_, args| {
        Ok(words(args[0].as_tsquery()).is_superset(&words(args[1].as_tsquery())).into())
    });
    registry.define("tsquery <@ tsquery -> bool; tsq_mcontained(tsquery, tsquery) -> bool", |_, args| {
        Ok(words(args[0].as_tsquery()).is_subset(&words(args[1].as_tsquery())).into())
    });
    registry.define("numnode(tsquery) -> int4", |_, args| Ok(args[0].as_tsquery().len().into()));
    registry.define("querytree(tsquery) -> text", |_, args| {
        let (query, mut text) = (args[0].as_tsquery(), String::new());
        query.without_negations().write(&mut text);
        Ok(if text.is_empty() && !query.is_empty() { "T".into() } else { text.into() })
    });
    registry.define("ts_rewrite(tsquery, tsquery, tsquery) -> tsquery", |call, args| {
        args[0].as_tsquery().rewrite(args[1].as_tsquery(), args[2].as_tsquery(), call.env).map(Value::from)
    });
    registry.define_for(&["tsvector", "tsquery"], "$_cmp($, $) -> int4", |_, args| {
        Ok(Value::Int(args[0].cmp(&args[1]) as i64))
    });
    registry.declare_for(&["tsvector", "tsquery"], "$send($) -> bytea", Body::Scalar(super::general::send));
}

fn matching(registry: &mut Registry) {
    let forwards = "tsvector @@ tsquery -> bool; tsvector @@@ tsquery -> bool; ts_match_vq(tsvector, tsquery) -> bool";
    registry
        .define(forwards, |call, args| args[1].as_tsquery().matches(args[0].as_tsvector(), call.env).map(Value::from));
    let backwards = "tsquery @@ tsvector -> bool; tsquery @@@ tsvector -> bool; ts_match_qv(tsquery, tsvector) -> bool";
    registry
        .define(backwards, |call, args| args[0].as_tsquery().matches(args[1].as_tsvector(), call.env).map(Value::from));
    let arguments = [
        "tsvector, tsquery",
        "tsvector, tsquery, int4",
        "float4[], tsvector, tsquery",
        "float4[], tsvector, tsquery, int4",
    ];
    registry.define_for(&arguments, "ts_rank($) -> float4", |call, args| {
        ranking(call, args)?.by_frequency().map(Value::from)
    });
    registry.define_for(&arguments, "ts_rank_cd($) -> float4", |call, args| {
        ranking(call, args)?.by_cover_density().map(Value::from)
    });
}

fn ranking<'a>(call: &Call<'a>, args: &'a [Value]) -> Result<Ranking<'a>> {
    let (worths, args) = match args {
        [Value::Array(worths), rest @ ..] => (Worths::from_array(worths)?, rest),
        _ => (Worths::DEFAULT, args),
    };
    let normalisation = args.get(2).map_or(0, Value::as_int);
    Ok(Ranking { vector: args[0].as_tsvector(), query: args[1].as_tsquery(), worths, normalisation, env: call.env })
}

fn weight(letter: &Value) -> Result<Weight> {
    let letter = char::from(letter.as_int() as u8);
    Weight::from_letter(letter)
        .ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "unrecognized weight: \"{}\"", letter.escape_default()))
}

fn words(query: &TsQuery) -> BTreeSet<&str> {
    query.terms().map(|term| term.text.as_str()).collect()
}

/// One string, or those of an array.
fn strings(value: &Value) -> BTreeSet<&str> {
    match value {
        Value::Array(array) => array.elements.iter().filter_map(Value::non_null).map(Value::as_str).collect(),
        one => [one.as_str()].into(),
    }
}

/// The elements of an array that may have no NULL.
fn present<'a>(array: &'a Value, noun: &str) -> Result<&'a [Value]> {
    let elements = &array.as_array().elements;
    if elements.iter().any(Value::is_null) {
        bail!(NULL_VALUE_NOT_ALLOWED, "{noun} array may not contain nulls");
    }
    Ok(elements)
}

fn records<const N: usize>(columns: [(&str, Oid); N], values: impl IntoIterator<Item = [Value; N]>) -> Rows {
    let fields = Field::list(columns.map(|(name, ty)| (name, Type::of(ty))));
    rows(values.into_iter().map(|values| Value::record(oid::RECORD, fields.clone(), values.into())))
}
