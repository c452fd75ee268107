//! Counts the documents that BM25 weighs a term against: exactly those of an index that the statement can see.

use std::rc::Rc;
use std::sync::Arc;

use tarn_platform::memory::Reservation;
use tarn_search::postings::{Detail, Need};
use tarn_sql::catalog::{Index, Items, Privileges, Relation, Structure};
use tarn_sql::deparse;
use tarn_sql::plan::Access;
use tarn_txn::{LockMode, View, Wait};
use tarn_types::search::{Bm25, Corpus, Term};
use tarn_types::{Oid, Result, Value};

use super::{Contents, Memo, items, marks, view_of};
use crate::context::{Context, check};
use crate::eval::Frame;
use crate::{access, reading, store, table};

const KEPT_SCORERS: usize = 8;

pub fn bm25(cx: &Context, frame: &Frame, index: Oid, query: &Value) -> Result<Rc<Bm25>> {
    let is_same = |known: &&(Oid, Value, _)| known.0 == index && known.1.identical(query);
    if let Some(known) = frame.memo.with(|known| known.scorers.iter().rfind(is_same).map(|known| known.2.clone())) {
        return Ok(known);
    }
    let terms = query.as_tsquery().sought_terms();
    let corpus = corpus(cx, &view_of(cx, frame)?, &frame.memo, index, &terms)?;
    let scorer = Rc::new(Bm25::new(terms, corpus));
    frame.memo.with(|known| {
        known.scorers.drain(..known.scorers.len().saturating_sub(KEPT_SCORERS));
        known.scorers.push((index, query.clone(), scorer.clone()));
    });
    Ok(scorer)
}

fn corpus(cx: &Context, view: &View, memo: &Memo, oid: Oid, terms: &[Term]) -> Result<Corpus> {
    let is_lexemes = |index: &Index| index.structure(0, cx) == Some(Structure::Lists(Items::Lexemes));
    let Some((table, index)) = cx.catalog.find_index(oid).filter(|(_, index)| is_lexemes(index)) else {
        bail!(WRONG_OBJECT_TYPE, "bm25 needs a GIN or GiST index whose first column is a tsvector");
    };
    let mut corpus = Corpus { holders: vec![0; terms.len()], ..Corpus::default() };
    let columns = index.predicate.iter().chain([&index.keys[0].expr]).flat_map(|expr| expr.attributes()).collect();
    access::check(cx, &Access { relation: table.oid, role: None, privilege: Privileges::SELECT, columns })?;
    // The index's counts would tell of the rows that policies hide.
    let parts = if access::is_under_policies(cx, table) { None } else { readable_parts(cx, view, table, index)? };
    let Some(parts) = parts else {
        let text = |expr| deparse::stored_expression(cx, expr, Some(table), false);
        let (name, predicate) = (deparse::qualified_name(cx, table.schema, &table.name), index.predicate.as_ref());
        let sql =
            format!("SELECT {} FROM {name} WHERE {}", text(&index.keys[0].expr), predicate.map_or("true".into(), text));
        reading::Query::new(cx, &sql, &[])?.run(view, Vec::new(), &mut |row| {
            if let Value::TsVector(vector) = &row[0] {
                (corpus.documents, corpus.words) = (corpus.documents + 1, corpus.words + i64::from(vector.words()));
                count_holder(&mut corpus, terms, &row[0]);
            }
            Ok(())
        })?;
        return Ok(corpus);
    };
    for (leaf, index) in parts {
        let contents = Contents::of(cx, view, memo, leaf, index)?;
        let totals = contents.manifest.totals.first().copied().unwrap_or_default();
        (corpus.documents, corpus.words) = (corpus.documents + totals.documents, corpus.words + totals.words);
        count_packed(view, &contents, terms, &mut corpus)?;
        table::each_of(cx, view, leaf, &mut contents.marked.iter(), &mut |_, row| {
            marks::indexed(cx, index, row)?.into_iter().for_each(|values| count_holder(&mut corpus, terms, &values[0]));
            Ok(())
        })?;
    }
    Ok(corpus)
}

fn count_holder(corpus: &mut Corpus, terms: &[Term], document: &Value) {
    if let Value::TsVector(vector) = document {
        corpus.holders.iter_mut().zip(terms).for_each(|(holders, term)| *holders += i64::from(vector.has(term)));
    }
}

/// The index itself, or that of each partition. `None` if one is missing, or newer than the view.
fn readable_parts<'c>(
    cx: &'c Context,
    view: &View,
    table: &'c Arc<Relation>,
    index: &Index,
) -> Result<Option<Vec<(&'c Relation, &'c Index)>>> {
    let mut parts = Vec::new();
    for leaf in cx.catalog.leaves(table) {
        cx.transaction.lock_object(leaf.oid, LockMode::AccessShare, Wait::Block)?;
        let ancestors = |own: &Index| std::iter::successors(Some(own.oid), |oid| cx.catalog.find_index(*oid)?.1.parent);
        match leaf.indexes.iter().find(|own| ancestors(own).any(|oid| oid == index.oid)) {
            Some(own) if store::is_readable(cx, view, leaf, own.storage)? => parts.push((&**leaf, own)),
            _ => return Ok(None),
        }
    }
    Ok(Some(parts))
}

fn count_packed(view: &View, contents: &Contents, terms: &[Term], corpus: &mut Corpus) -> Result<()> {
    let (prefixes, mut memory) = (terms.iter().map(items::lexeme).collect(), Reservation::default());
    for (segment, mut lists) in
        contents.lists(view, (0, Detail::Impact), &prefixes, &mut memory)?.into_iter().enumerate()
    {
        let gone = &contents.dead[segment] | &contents.marked;
        for window in 0..lists.select(&Need::NOTHING) {
            check()?;
            let span = lists.span(window);
            let is_intact = gone.rank(span.end - 1) == span.start.checked_sub(1).map_or(0, |before| gone.rank(before));
            for (term, holders) in corpus.holders.iter_mut().enumerate() {
                let decode = || lists.rows(window, &Need::Term(term)).filter(|row| !gone.contains(*row)).count();
                *holders += lists.count(window, term).filter(|_| is_intact).unwrap_or_else(decode) as i64;
            }
        }
    }
    Ok(())
}
