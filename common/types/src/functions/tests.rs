use crate::{Body, FunctionKind, Registry};

#[test]
fn every_declaration_is_well_formed_and_found_by_its_signature() {
    let registry = Registry::builtin();
    for function in registry.all() {
        assert_eq!(registry.by_signature(&function.signature).map(|found| found.oid), Some(function.oid));
        assert_eq!(function.returns_set, matches!(function.body, Body::Set(_)), "{}", function.signature);
        let is_word = function.name.starts_with(|c: char| c.is_ascii_alphabetic());
        assert_eq!(function.kind == FunctionKind::Operator, !is_word, "{}", function.signature);
    }
}
