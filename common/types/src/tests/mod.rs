//! Properties that hold for the values of every type, checked on seeded samples.

mod samples;

use std::hash::BuildHasher;

use self::samples::{Sampler, TYPES};
use crate::{Body, Call, PlainEnv, Registry, Type, Value, oid};

const SAMPLES: usize = 60;

/// Calls `check` with the samples of each type, and of arrays of it.
fn for_each_type(check: impl Fn(Type, &[Value])) {
    let mut sampler = Sampler::seeded(1);
    for &scalar in TYPES {
        for ty in [scalar, crate::builtin_type(scalar).unwrap().array] {
            check(Type::of(ty), &(0..SAMPLES).map(|_| sampler.value(ty).unwrap()).collect::<Vec<_>>());
        }
    }
}

fn assert_round_trip(convert: impl Fn(&Value, Type, &PlainEnv) -> Value) {
    for_each_type(|ty, values| {
        for value in values {
            let back = convert(value, ty, &PlainEnv::default());
            assert!(back.identical(value), "type {}: {value:?} came back as {back:?}", ty.oid);
        }
    });
}

#[test]
fn text_reads_back() {
    assert_round_trip(|value, ty, env| crate::input(&crate::output_string(value, ty.oid, env), ty, env).unwrap());
}

#[test]
fn the_binary_form_reads_back() {
    assert_round_trip(|value, ty, env| {
        let mut bytes = Vec::new();
        crate::send(value, ty.oid, env, &mut bytes).unwrap();
        crate::receive(&bytes, ty, env).unwrap()
    });
}

#[test]
fn cells_read_back() {
    assert_round_trip(|value, ty, env| {
        let mut cell = Vec::new();
        crate::encode_cell(value, &mut cell);
        crate::decode_cell(&cell, ty.oid, env).unwrap()
    });
}

#[test]
fn stored_definitions_keep_their_constants() {
    assert_round_trip(|value, _, _| serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap());
    assert_round_trip(|value, _, _| postcard::from_bytes(&postcard::to_stdvec(value).unwrap()).unwrap());
}

#[test]
fn times_read_back_in_every_style_and_zone() {
    let mut sampler = Sampler::seeded(2);
    for (name, settings) in [
        ("DateStyle", &["SQL, MDY", "SQL, DMY", "Postgres, MDY", "Postgres, DMY", "German"][..]),
        ("IntervalStyle", &["postgres_verbose", "sql_standard", "iso_8601"]),
        ("TimeZone", &["America/Los_Angeles", "Asia/Kolkata", "Australia/Lord_Howe", "-3.5"]),
    ] {
        for setting in settings {
            let mut env = PlainEnv::default();
            env.formats.set(name, setting).unwrap();
            for ty in [oid::DATE, oid::TIMESTAMP, oid::TIMESTAMPTZ, oid::INTERVAL].repeat(SAMPLES) {
                let value = sampler.value(ty).unwrap();
                let text = crate::output_string(&value, ty, &env);
                assert_eq!(crate::input(&text, Type::of(ty), &env), Ok(value), "{text} with {setting}");
            }
        }
    }
}

#[test]
fn keys_order_as_values_do_and_none_begins_another() {
    for_each_type(|_, values| {
        for descending in [false, true] {
            let key = |value| {
                let mut key = Vec::new();
                crate::encode_key(value, descending, descending, &mut key);
                (value, key)
            };
            let keyed: Vec<_> = values.iter().chain([&Value::Null]).map(key).collect();
            for ((a, a_key), (b, b_key)) in keyed.iter().flat_map(|a| keyed.iter().map(move |b| (a, b))) {
                assert_eq!(a_key.cmp(b_key), if descending { b.cmp(a) } else { a.cmp(b) }, "{a:?} and {b:?}");
                assert_eq!(a_key.starts_with(b_key), a == b, "{a:?} and {b:?}");
            }
        }
    });
}

#[test]
fn equal_values_hash_alike() {
    let state = foldhash::fast::FixedState::default();
    for_each_type(|_, values| {
        for (a, b) in values.iter().flat_map(|a| values.iter().map(move |b| (a, b))).filter(|(a, b)| a == b) {
            assert_eq!(state.hash_one(a), state.hash_one(b), "{a:?} and {b:?}");
        }
    });
}

/// Whatever is accepted after all must be a value that can be printed and read again.
#[test]
fn damaged_input_is_refused_or_well_formed() {
    let env = PlainEnv::default();
    for_each_type(|ty, values| {
        let mut sampler = Sampler::seeded(ty.oid.into());
        for value in values {
            let mut binary = Vec::new();
            crate::send(value, ty.oid, &env, &mut binary).unwrap();
            let text = sampler.damage(crate::output_string(value, ty.oid, &env).into_bytes());
            let from_text = crate::utf8(&text).and_then(|text| crate::input(text, ty, &env));
            for accepted in [from_text, crate::receive(&sampler.damage(binary), ty, &env)].into_iter().flatten() {
                let printed = crate::output_string(&accepted, ty.oid, &env);
                assert_eq!(crate::input(&printed, ty, &env), Ok(accepted), "type {}: {printed}", ty.oid);
            }
        }
    });
}

/// No body may panic, and what it returns must be a value of its declared type.
#[test]
fn functions_return_their_declared_type_or_an_error() {
    const CALLS: usize = 40;
    let (registry, env, mut sampler) = (Registry::builtin(), PlainEnv::default(), Sampler::seeded(3));
    for function in registry.all().iter().filter(|function| function.variadic.is_none() && !function.takes_columns) {
        let (Body::Scalar(body), true) = (function.body, TYPES.contains(&function.returns)) else { continue };
        let arg_types: Vec<_> = function.args.iter().copied().map(Type::of).collect();
        let call = Call { env: &env, arg_types: &arg_types, result: Type::of(function.returns) };
        // These take time in proportion to a number, which the samples make large.
        let is_costly = ["repeat", "lpad", "rpad", "factorial"].contains(&function.name.as_str());
        for _ in 0..if is_costly { 0 } else { CALLS } {
            let Some(args) = function.args.iter().map(|&ty| sampler.value(ty)).collect::<Option<Vec<_>>>() else {
                break;
            };
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| body(&call, &args)));
            let outcome = outcome.unwrap_or_else(|_| panic!("{} panicked on {args:?}", function.signature));
            if let Some(result) = outcome.ok().filter(|result| !result.is_null()) {
                let mut sent = Vec::new();
                crate::send(&result, function.returns, &env, &mut sent).unwrap();
                assert_eq!(crate::receive(&sent, call.result, &env), Ok(result), "{} of {args:?}", function.signature);
            }
        }
    }
}
