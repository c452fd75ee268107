//! The operators and functions of arrays.

use super::rows;
use crate::error::check_size;
use crate::{Array, Body, Call, Dimension, Registry, Result, Rows, Type, Value, format_type, oid, output};

pub(super) fn declare(registry: &mut Registry) {
    shape(registry);
    building(registry);
    searching(registry);
    reordering(registry);
    registry.set("unnest(anyarray) -> setof anyelement", |_, args| {
        let array = args[0].clone();
        Ok(Box::new(
            (0..array.as_array().elements.len()).map(move |index| Ok(array.as_array().elements[index].clone())),
        ))
    });
    let declaration = "generate_subscripts(anyarray, int4$) -> setof int4";
    registry.declare_for(&["", ", bool"], declaration, Body::Set(subscripts));
    registry.define_for(&["", ", text"], "array_to_string(anyarray, text$) -> text", to_string).lax().stable();
}

fn shape(registry: &mut Registry) {
    registry.define("cardinality(anyarray) -> int4", |_, args| Ok(args[0].as_array().elements.len().into()));
    registry.define("array_ndims(anyarray) -> int4", |_, args| {
        Ok(Some(args[0].as_array().dimensions.len()).filter(|&count| count > 0).into())
    });
    registry.define("array_dims(anyarray) -> text", |_, args| {
        let each = args[0].as_array().dimensions.iter().map(|bounds| format!("[{}:{}]", bounds.lower, bounds.upper()));
        Ok(Some(each.collect::<String>()).filter(|text| !text.is_empty()).into())
    });
    registry
        .define("array_length(anyarray, int4) -> int4", |_, args| Ok(dimension(args).map(|found| found.length).into()));
    registry
        .define("array_lower(anyarray, int4) -> int4", |_, args| Ok(dimension(args).map(|found| found.lower).into()));
    registry.define("array_upper(anyarray, int4) -> int4", |_, args| Ok(dimension(args).map(Dimension::upper).into()));
}

fn dimension(args: &[Value]) -> Option<Dimension> {
    args[0].as_array().dimensions.get(usize::try_from(args[1].as_int() - 1).ok()?).copied()
}

fn subscripts(_: &Call, args: &[Value]) -> Result<Rows> {
    let all = dimension(args).into_iter().flat_map(|found| found.lower..=found.upper());
    Ok(if args.get(2).is_some_and(Value::is_true) { rows(all.rev()) } else { rows(all) })
}

fn building(registry: &mut Registry) {
    let compatible = ["anycompatible"];
    registry
        .define_for(&compatible, "$array || $ -> $array; array_append($array, $) -> $array", |_, args| {
            extend(&args[0], |elements| elements.push(args[1].clone()))
        })
        .lax();
    registry
        .define_for(&compatible, "$ || $array -> $array; array_prepend($, $array) -> $array", |_, args| {
            extend(&args[1], |elements| elements.insert(0, args[0].clone()))
        })
        .lax();
    registry.define_for(&["anycompatiblearray"], "$ || $ -> $; array_cat($, $) -> $", concatenate).lax();
    registry.define_for(&["", ", int4[]"], "array_fill(anyelement, int4[]$) -> anyarray", fill).lax();
    registry.define("trim_array(anyarray, int4) -> anyarray", |_, args| {
        let array = args[0].as_array();
        let length = outer_length(array) as i64;
        if !(0..=length).contains(&args[1].as_int()) {
            bail!(ARRAY_SUBSCRIPT_ERROR, "number of elements to trim must be between 0 and {length}");
        }
        let upper = array.dimensions.first().map(|outer| outer.upper().saturating_sub(args[1].as_int() as i32));
        Ok(array.slice(&[(None, upper)]).into())
    });
}

/// Changes the elements of an array that may be NULL, and keeps its lower bound.
fn extend(array: &Value, change: impl FnOnce(&mut Vec<Value>)) -> Result<Value> {
    let Array { dimensions, mut elements } = array.non_null().map(|array| array.as_array().clone()).unwrap_or_default();
    if dimensions.len() > 1 {
        bail!(DATA_EXCEPTION, "argument must be empty or one-dimensional array");
    }
    change(&mut elements);
    let lower = dimensions.first().map_or(1, |dimension| dimension.lower);
    Array::new(vec![Dimension { lower, length: elements.len() as i32 }], elements).map(Value::from)
}

fn concatenate(_: &Call, args: &[Value]) -> Result<Value> {
    let (left, right) = match (&args[0], &args[1]) {
        (Value::Null, only) | (only, Value::Null) => return Ok(only.clone()),
        (empty, only) | (only, empty) if empty.as_array().elements.is_empty() => return Ok(only.clone()),
        (left, right) => (left.as_array(), right.as_array()),
    };
    let (outer, other) = if left.dimensions.len() >= right.dimensions.len() { (left, right) } else { (right, left) };
    let mut dimensions = outer.dimensions.clone();
    dimensions[0].length += if other.dimensions[1..] == dimensions[1..] {
        other.dimensions[0].length
    } else if other.dimensions == dimensions[1..] {
        1
    } else {
        bail!(ARRAY_SUBSCRIPT_ERROR, "cannot concatenate incompatible arrays");
    };
    Array::count(&dimensions)?;
    Array::new(dimensions, [&left.elements[..], &right.elements].concat()).map(Value::from)
}

fn fill(_: &Call, args: &[Value]) -> Result<Value> {
    let numbers = |list: &Value| match list.non_null().map(Value::as_array) {
        None => bail!(NULL_VALUE_NOT_ALLOWED, "dimension array or low bound array cannot be null"),
        Some(list) if list.dimensions.len() > 1 => bail!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts"),
        Some(list) if list.elements.contains(&Value::Null) => {
            bail!(NULL_VALUE_NOT_ALLOWED, "dimension values cannot be null")
        }
        Some(list) => Ok(list.elements.iter().map(|number| number.as_int() as i32).collect::<Vec<_>>()),
    };
    let lengths = numbers(&args[1])?;
    let lowers = args.get(2).map_or_else(|| Ok(vec![1; lengths.len()]), numbers)?;
    if lowers.len() != lengths.len() {
        bail!(ARRAY_SUBSCRIPT_ERROR, "wrong number of array subscripts");
    }
    let dimensions: Vec<_> =
        lowers.into_iter().zip(lengths).map(|(lower, length)| Dimension { lower, length }).collect();
    let count = Array::count(&dimensions)?;
    Array::check_size(count.saturating_mul(size_of::<Value>().max(args[0].heap_bytes())))?;
    Array::new(dimensions, vec![args[0].clone(); count]).map(Value::from)
}

fn searching(registry: &mut Registry) {
    registry.define("anyarray @> anyarray -> bool", |call, args| contains(call, &args[0], &args[1]));
    registry.define("anyarray <@ anyarray -> bool", |call, args| contains(call, &args[1], &args[0]));
    registry.define("anyarray && anyarray -> bool", |call, args| {
        require_equality(call)?;
        Ok(memberships(args[0].as_array(), args[1].as_array()).any(|found| found).into())
    });
    let compatible = ["anycompatible"];
    registry
        .define_for(
            &compatible,
            "array_position($array, $) -> int4; array_position($array, $, int4) -> int4",
            |call, args| {
                let start = match args.get(2) {
                    Some(Value::Null)
                        if args[0].non_null().is_some_and(|array| array.as_array().dimensions.len() == 1) =>
                    {
                        bail!(NULL_VALUE_NOT_ALLOWED, "initial position must not be null")
                    }
                    start => start.and_then(Value::non_null).map_or(i64::MIN, Value::as_int),
                };
                Ok(positions(call, args)?.find(|&position| position >= start).into())
            },
        )
        .lax();
    registry
        .define_for(&compatible, "array_positions($array, $) -> int4[]", |call, args| {
            Ok(if args[0].is_null() { Value::Null } else { Value::array(positions(call, args)?) })
        })
        .lax();
    registry
        .define_for(&compatible, "array_remove($array, $) -> $array", |call, args| match &args[0] {
            Value::Array(array) if array.dimensions.len() > 1 => {
                bail!(FEATURE_NOT_SUPPORTED, "removing elements from multidimensional arrays is not supported")
            }
            Value::Null => Ok(Value::Null),
            array => {
                require_equality(call).and_then(|()| extend(array, |all| all.retain(|element| *element != args[1])))
            }
        })
        .lax();
    registry
        .define_for(&compatible, "array_replace($array, $, $) -> $array", |call, args| {
            require_equality(call)?;
            let replace = |element: &Value| Ok(if *element == args[1] { &args[2] } else { element }.clone());
            Ok(args[0].non_null().map(|array| array.as_array().try_map(replace)).transpose()?.into())
        })
        .lax();
    registry.define_for(&compatible, "width_bucket($, $array) -> int4", |_, args| match args[1].as_array() {
        array if array.dimensions.len() > 1 => bail!(ARRAY_SUBSCRIPT_ERROR, "thresholds must be one-dimensional array"),
        array if array.elements.contains(&Value::Null) => {
            bail!(NULL_VALUE_NOT_ALLOWED, "thresholds array must not contain NULLs")
        }
        array => Ok(array.elements.partition_point(|threshold| *threshold <= args[0]).into()),
    });
}

fn element_type(call: &Call) -> Type {
    Type::of(call.env.element_type(call.arg_types[0].oid).unwrap_or(oid::UNKNOWN))
}

fn require_equality(call: &Call) -> Result<()> {
    if !call.env.has_equality(call.arg_types[0].oid) {
        let name = format_type(element_type(call), call.env);
        bail!(UNDEFINED_FUNCTION, "could not identify an equality operator for type {name}");
    }
    Ok(())
}

fn contains(call: &Call, whole: &Value, part: &Value) -> Result<Value> {
    require_equality(call)?;
    Ok(memberships(whole.as_array(), part.as_array()).all(|found| found).into())
}

/// For each element of `wanted`, whether `whole` has it. NULL is never found.
fn memberships<'a>(whole: &'a Array, wanted: &'a Array) -> impl Iterator<Item = bool> {
    const WORTH_HASHING: usize = 16;
    let large = whole.elements.len().min(wanted.elements.len()) >= WORTH_HASHING;
    let set: Option<foldhash::HashSet<&Value>> = large.then(|| whole.elements.iter().collect());
    let has = move |value| set.as_ref().map_or_else(|| whole.elements.contains(value), |set| set.contains(value));
    wanted.elements.iter().map(move |value| !value.is_null() && has(value))
}

/// The subscripts at which the first argument holds the second.
fn positions<'a>(call: &Call, args: &'a [Value]) -> Result<impl Iterator<Item = i64> + use<'a>> {
    require_equality(call)?;
    let array = args[0].non_null().map(Value::as_array);
    let lower = match array.map_or(&[][..], |array| &array.dimensions) {
        [] => 1,
        [only] => i64::from(only.lower),
        _ => bail!(FEATURE_NOT_SUPPORTED, "searching for elements in multidimensional arrays is not supported"),
    };
    let numbered = array.into_iter().flat_map(|array| &array.elements).zip(lower..);
    Ok(numbered.filter(|(element, _)| **element == args[1]).map(|(_, position)| position))
}

fn reordering(registry: &mut Registry) {
    registry.define("array_reverse(anyarray) -> anyarray", |_, args| reorder(&args[0], |items| items.reverse()));
    let flags = ["", ", descending bool", ", descending bool, nulls_first bool"];
    registry.define_for(&flags, "array_sort(array anyarray$) -> anyarray", |call, args| {
        if !call.env.has_ordering(call.arg_types[0].oid) && outer_length(args[0].as_array()) > 1 {
            let name = format_type(element_type(call), call.env);
            bail!(UNDEFINED_FUNCTION, "could not identify a comparison function for type {name}");
        }
        let descending = args.get(1).is_some_and(Value::is_true);
        let nulls_first = args.get(2).map_or(descending, Value::is_true);
        let flat = args[0].as_array().dimensions.len() == 1;
        reorder(&args[0], |items| {
            items.sort_by(|a, b| if descending { b.cmp(a) } else { a.cmp(b) });
            items.sort_by_key(|item| flat && item[0].is_null() != nulls_first);
        })
    });
    registry
        .define("array_shuffle(anyarray) -> anyarray", |call, args| reorder(&args[0], |items| shuffle(call, items)))
        .volatile();
    registry
        .define("array_sample(anyarray, int4) -> anyarray", |call, args| {
            let (length, wanted) = (outer_length(args[0].as_array()), args[1].as_int());
            if !(0..=length as i64).contains(&wanted) {
                bail!(INVALID_PARAMETER_VALUE, "sample size must be between 0 and {length}");
            }
            let mut sample = reorder(&args[0], |items| {
                shuffle(call, items);
                items.truncate(wanted as usize);
            })?
            .as_array()
            .clone();
            sample.dimensions.iter_mut().take(1).for_each(|outer| outer.lower = 1);
            Ok(sample.into())
        })
        .volatile();
}

fn outer_length(array: &Array) -> usize {
    array.dimensions.first().map_or(0, |outer| outer.length as usize)
}

/// Rearranges the items of the first dimension.
fn reorder(value: &Value, change: impl FnOnce(&mut Vec<&[Value]>)) -> Result<Value> {
    let array = value.as_array();
    let Some(item_length) = array.elements.len().checked_div(outer_length(array)) else { return Ok(value.clone()) };
    let mut items: Vec<_> = array.elements.chunks(item_length).collect();
    change(&mut items);
    let mut dimensions = array.dimensions.clone();
    dimensions[0].length = items.len() as i32;
    Array::new(dimensions, items.concat()).map(Value::from)
}

fn shuffle(call: &Call, items: &mut [&[Value]]) {
    for last in (1..items.len()).rev() {
        items.swap(last, (call.env.random_bits() % (last as u64 + 1)) as usize);
    }
}

fn to_string(call: &Call, args: &[Value]) -> Result<Value> {
    if args[0].is_null() || args[1].is_null() {
        return Ok(Value::Null);
    }
    let (element, mut text) = (element_type(call).oid, String::new());
    let shown =
        args[0].as_array().elements.iter().filter_map(|value| value.non_null().or_else(|| args.get(2)?.non_null()));
    for (index, value) in shown.enumerate() {
        text.push_str(if index > 0 { args[1].as_str() } else { "" });
        output(value, element, call.env, &mut text);
        check_size(text.len())?;
    }
    Ok(text.into())
}
