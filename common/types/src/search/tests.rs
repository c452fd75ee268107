use super::{TsQuery, TsVector, syntax};
use crate::{PlainEnv, sqlstate};

fn query(text: &str) -> crate::Result<TsQuery> {
    syntax::query(text, None, &PlainEnv::default())
}

#[test]
fn a_long_query_needs_no_stack() {
    let env = PlainEnv::default();
    let vector = syntax::vector("a:1", &env).unwrap();
    for operator in [" & ", " <0> "] {
        let text = vec!["'a'"; 50_000].join(operator);
        let (long, mut printed) = (query(&text).unwrap(), String::new());
        long.write(&mut printed);
        assert!(printed == text && long.matches(&vector, &env).unwrap());
        assert!(long.without_negations().sort_key() == long.sort_key());
    }
}

#[test]
fn deep_nesting_is_an_error() {
    for text in ["(".repeat(100_000), "!".repeat(100_000) + "a"] {
        assert_eq!(query(&text).unwrap_err().state, sqlstate::STATEMENT_TOO_COMPLEX);
    }
    let (deep, term) = (query(&("!".repeat(5_000) + "a")).unwrap(), query("a").unwrap());
    assert_eq!(deep.rewrite(&term, &term, &PlainEnv::default()).unwrap_err().state, sqlstate::STATEMENT_TOO_COMPLEX);
}

#[test]
fn binary_forms_are_checked() {
    let sorted = syntax::vector("a b:1", &PlainEnv::default()).ok();
    assert_eq!(TsVector::from_binary(b"\0\0\0\x02b\0\0\x01\0\x01a\0\0\0"), sorted);
    assert_eq!(TsVector::from_binary(b"\0\0\0\x01a\0\0\x02\0\x02\0\x01"), None, "positions must ascend");
    assert_eq!(TsQuery::from_binary(b"\0\0\0\x02\x02\x02\x01\0\0a\0"), None, "an operand is missing");
    assert_eq!(TsQuery::from_binary(b"\0\0\0\x02\x01\0\0a\0\x01\0\0b\0"), None, "an operator is missing");
}
