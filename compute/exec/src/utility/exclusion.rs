//! Resolves the definition of an exclusion constraint.

use tarn_sql::ast::{self, NodeEnum, NodeExt};
use tarn_sql::bind::Binder;
use tarn_sql::catalog::*;
use tarn_sql::expr::Expr;
use tarn_types::{Result, oid};

use super::ddl::Ddl;
use super::options::{self, Owner};

impl Ddl<'_> {
    pub fn add_exclusion(&mut self, table: &Relation, written: &ast::Constraint, recurse: bool) -> Result<()> {
        let method = self.index_method(&written.access_method)?;
        if matches!(method, IndexMethod::Gin | IndexMethod::Brin) {
            bail!(FEATURE_NOT_SUPPORTED, "access method \"{}\" does not support exclusion constraints", method.name());
        }
        options::check_tablespace(&written.indexspace)?;
        let (name, predicate) = (written.conname.as_str().into(), self.index_predicate(table, &written.where_clause)?);
        let mut index = Index { name, method, predicate, deferrable: written.deferrable, ..Index::default() };
        options::set(&mut index.options, Owner::Index(method), &written.options)?;
        for pair in &written.exclusions {
            let [element, operator] = pair.items() else { return Err(ast::malformed()) };
            let NodeEnum::IndexElem(element) = element.required()? else { return Err(ast::malformed()) };
            let (key, operator) =
                (self.index_key(table, &index, element)?, ast::names(operator.items()).pop().unwrap_or_default());
            let [left, right] = [0, 1].map(|parameter| Expr::Param(parameter, key.expr.ty()));
            let test = Binder::new(&self.cx).binary(operator, left, right)?;
            // Whether two rows conflict must not depend on which came first.
            let is_symmetric =
                operator == "=" || method == IndexMethod::Gist && matches!(operator, "<>" | "&&" | "-|-");
            if !is_symmetric || test.ty().oid != oid::BOOL {
                bail!(
                    WRONG_OBJECT_TYPE,
                    "operator {operator} cannot be used in an exclusion constraint with method \"{}\"",
                    method.name()
                );
            }
            index.keys.push(key);
            index.exclusions.push(test);
        }
        if index.is_for_search(&self.cx) {
            bail!(FEATURE_NOT_SUPPORTED, "an index of texts, vectors or shapes does not support exclusion constraints");
        }
        self.add_constraint_index(table, index, written, recurse)
    }
}
