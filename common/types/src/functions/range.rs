//! The operators and functions of ranges and multiranges.
//!
//! A multirange is an array of ranges that are in order, not empty and apart from each other. A range counts here
//! as a multirange of one or of none, so each operation is written once.

use std::slice;

use super::rows;
use crate::range::{merge, multirange_of};
use crate::{Accumulator, Array, Body, Bound, Call, CastContext, Range, Registry, Result, Value};

const BUILT_IN: [(&str, &str); 6] = [
    ("int4", "int4"),
    ("int8", "int8"),
    ("num", "numeric"),
    ("ts", "timestamp"),
    ("tstz", "timestamptz"),
    ("date", "date"),
];
const KINDS: &[&str] = &["anyrange", "anymultirange"];

type Span<'a> = &'a (Bound, Bound);

pub(super) fn declare(registry: &mut Registry) {
    constructors(registry);
    properties(registry);
    relations(registry);
    set_operations(registry);
}

fn spans(value: &Value) -> Vec<Span<'_>> {
    let ranges = if let Value::Array(array) = value { &array.elements[..] } else { slice::from_ref(value) };
    ranges.iter().filter_map(|range| range.as_range().bounds.as_ref()).collect()
}

/// The lowest and the highest bound, unless the value is empty.
fn extent(value: &Value) -> Option<(&Bound, &Bound)> {
    let spans = spans(value);
    Some((&spans.first()?.0, &spans.last()?.1))
}

fn constructors(registry: &mut Registry) {
    let from_ranges = |_: &Call, args: &[Value]| {
        if args.iter().any(Value::is_null) {
            bail!(NULL_VALUE_NOT_ALLOWED, "multirange values cannot contain null members");
        }
        Ok(multirange_of(args.iter().flat_map(spans).cloned().collect()))
    };
    for (prefix, subtype) in BUILT_IN {
        let (range, multirange) = (format!("{prefix}range"), format!("{prefix}multirange"));
        registry.define_for(&["", ", text"], &format!("{range}({subtype}, {subtype}$) -> {range}"), construct).lax();
        registry
            .define_for(&["", &format!("variadic {range}[]")], &format!("{multirange}($) -> {multirange}"), from_ranges)
            .lax();
        registry.cast_with(&range, &multirange, CastContext::Explicit, Body::Scalar(from_ranges));
    }
    registry.define("multirange(anyrange) -> anymultirange", from_ranges);
    registry.declare_for(KINDS, "range_agg($) -> anymultirange", Body::Aggregate(|_| Box::new(Union(None))));
}

fn construct(call: &Call, args: &[Value]) -> Result<Value> {
    let (lower, upper) = match args.get(2).map(|flags| flags.non_null().map(Value::as_bytes)) {
        None => (true, false),
        Some(Some([lower @ (b'[' | b'('), upper @ (b']' | b')')])) => (*lower == b'[', *upper == b']'),
        Some(Some(_)) => bail!(SYNTAX_ERROR, "invalid range bound flags"),
        Some(None) => bail!(DATA_EXCEPTION, "range constructor flags argument must not be null"),
    };
    Range::new(Bound::lower(args[0].clone(), lower), Bound::upper(args[1].clone(), upper), call.result.oid)
        .map(Value::from)
}

fn properties(registry: &mut Registry) {
    fn test(args: &[Value], holds: fn(&Bound, &Bound) -> bool) -> Result<Value> {
        Ok(extent(&args[0]).is_some_and(|(lower, upper)| holds(lower, upper)).into())
    }
    registry.define_for(KINDS, "lower($) -> anyelement", |_, args| {
        Ok(extent(&args[0]).map(|ends| ends.0.value.clone()).into())
    });
    registry.define_for(KINDS, "upper($) -> anyelement", |_, args| {
        Ok(extent(&args[0]).map(|ends| ends.1.value.clone()).into())
    });
    registry.define_for(KINDS, "isempty($) -> bool", |_, args| Ok(extent(&args[0]).is_none().into()));
    registry.define_for(KINDS, "lower_inc($) -> bool", |_, args| test(args, |lower, _| lower.inclusive));
    registry.define_for(KINDS, "upper_inc($) -> bool", |_, args| test(args, |_, upper| upper.inclusive));
    registry.define_for(KINDS, "lower_inf($) -> bool", |_, args| test(args, |lower, _| lower.value.is_null()));
    registry.define_for(KINDS, "upper_inf($) -> bool", |_, args| test(args, |_, upper| upper.value.is_null()));
    registry.set("unnest(anymultirange) -> setof anyrange", |_, args| Ok(rows(args[0].as_array().elements.clone())));
}

fn relations(registry: &mut Registry) {
    type Ends<'a> = (&'a Bound, &'a Bound);
    fn test(args: &[Value], holds: fn(Ends, Ends) -> bool) -> Result<Value> {
        Ok(extent(&args[0]).zip(extent(&args[1])).is_some_and(|(left, right)| holds(left, right)).into())
    }
    fn contains(whole: &Value, part: &Value) -> Result<Value> {
        let whole = spans(whole);
        Ok(spans(part)
            .iter()
            .all(|part| overlapping(&whole, part).any(|span| span.0 <= part.0 && part.1 <= span.1))
            .into())
    }
    fn has(whole: &Value, element: &Value) -> Result<Value> {
        let point = Bound::lower(element.clone(), true);
        Ok(spans(whole).iter().any(|span| span.0 <= point && point <= span.1).into())
    }
    let mut relation = |symbol: &str, name: &str, body| {
        for left in KINDS {
            for right in KINDS {
                let [short_left, short_right] = [&left[3..], &right[3..]];
                let function = match (short_left, short_right) {
                    ("range", "range") => format!("range_{name}"),
                    _ => format!("{short_left}_{name}_{short_right}"),
                };
                registry.define(&format!("{left} {symbol} {right} -> bool; {function}({left}, {right}) -> bool"), body);
            }
        }
    };
    relation("@>", "contains", |_, args| contains(&args[0], &args[1]));
    relation("<@", "contained_by", |_, args| contains(&args[1], &args[0]));
    relation("&&", "overlaps", |_, args| Ok((!intersection(&args[0], &args[1]).is_empty()).into()));
    relation("<<", "before", |_, args| test(args, |left, right| left.1 < right.0));
    relation(">>", "after", |_, args| test(args, |left, right| left.0 > right.1));
    relation("&<", "overleft", |_, args| test(args, |left, right| left.1 <= right.1));
    relation("&>", "overright", |_, args| test(args, |left, right| left.0 >= right.0));
    relation("-|-", "adjacent", |_, args| test(args, |left, right| left.1.touches(right.0) || right.1.touches(left.0)));
    let short = ["range", "multirange"];
    registry.define_for(&short, "any$ @> anyelement -> bool; $_contains_elem(any$, anyelement) -> bool", |_, args| {
        has(&args[0], &args[1])
    });
    registry.define_for(
        &short,
        "anyelement <@ any$ -> bool; elem_contained_by_$(anyelement, any$) -> bool",
        |_, args| has(&args[1], &args[0]),
    );
}

fn set_operations(registry: &mut Registry) {
    /// A result of the same kind as the first argument.
    fn result(args: &[Value], mut spans: Vec<(Bound, Bound)>, name: &str) -> Result<Value> {
        match &args[0] {
            Value::Array(_) => Ok(multirange_of(spans)),
            _ if spans.len() > 1 => bail!(DATA_EXCEPTION, "result of range {name} would not be contiguous"),
            _ => Ok(Range { bounds: spans.pop() }.into()),
        }
    }
    let short = ["range", "multirange"];
    registry.define_for(&short, "any$ + any$ -> any$; $_union(any$, any$) -> any$", |_, args| {
        result(args, merge(args.iter().flat_map(spans).cloned().collect()), "union")
    });
    registry.define_for(&short, "any$ * any$ -> any$; $_intersect(any$, any$) -> any$", |_, args| {
        result(args, intersection(&args[0], &args[1]), "intersection")
    });
    registry.define_for(&short, "any$ - any$ -> any$; $_minus(any$, any$) -> any$", |_, args| {
        result(args, difference(&args[0], &args[1]), "difference")
    });
    registry.define(
        "range_merge(anyrange, anyrange) -> anyrange; range_merge(anymultirange) -> anyrange",
        |_, args| {
            let all = args.iter().filter_map(extent).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
            Ok(Range { bounds: all.map(|(lower, upper)| (lower.clone(), upper.clone())) }.into())
        },
    );
}

/// Those of the ordered spans that share a point with another.
fn overlapping<'a>(spans: &[Span<'a>], other: Span) -> impl Iterator<Item = Span<'a>> {
    spans[spans.partition_point(|span| span.1 < other.0)..].iter().copied().take_while(|span| span.0 <= other.1)
}

fn intersection(left: &Value, right: &Value) -> Vec<(Bound, Bound)> {
    let right = spans(right);
    let pairs =
        spans(left).into_iter().flat_map(|a| overlapping(&right, a).map(move |b| ((&a.0).max(&b.0), (&a.1).min(&b.1))));
    pairs.map(|(lower, upper)| (lower.clone(), upper.clone())).collect()
}

/// What two ranges, or two multiranges, have in common.
pub(super) fn common_part(left: &Value, right: &Value) -> Value {
    let mut spans = intersection(left, right);
    if matches!(left, Value::Array(_)) { multirange_of(spans) } else { Range { bounds: spans.pop() }.into() }
}

fn difference(left: &Value, right: &Value) -> Vec<(Bound, Bound)> {
    let (holes, mut pieces) = (spans(right), Vec::new());
    for span in spans(left) {
        let mut start = Some(span.0.clone());
        for hole in overlapping(&holes, span) {
            pieces.extend(start.filter(|start| *start < hole.0).map(|start| (start, hole.0.complement())));
            start = (hole.1 < span.1).then(|| hole.1.complement());
        }
        pieces.extend(start.map(|start| (start, span.1.clone())));
    }
    pieces
}

struct Union(Option<Vec<(Bound, Bound)>>);

impl Accumulator for Union {
    fn update(&mut self, _: &Call, args: &[Value]) -> Result<()> {
        let all = self.0.get_or_insert_default();
        all.extend(spans(&args[0]).into_iter().cloned());
        if all.len() > Array::MAX_ELEMENTS { Err(Array::too_large()) } else { Ok(()) }
    }

    fn finish(&self, _: &Call) -> Result<Value> {
        Ok(self.0.clone().map(multirange_of).into())
    }

    fn heap_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |all| size_of_val(&all[..]))
    }
}
