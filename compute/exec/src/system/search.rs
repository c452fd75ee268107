//! The catalogs of text search, which list only what is built in.

use tarn_sql::catalog::{BOOTSTRAP_ROLE, PG_CATALOG};
use tarn_types::Oid;
use tarn_types::search::tokens::KINDS;
use tarn_types::search::{Configuration, Dictionary, PARSER};

use super::rows::{Rows, Source};
use crate::context::Context;

pub const SOURCES: &[Source] = &[
    Source::new("pg_ts_config").fixed(configurations),
    Source::new("pg_ts_config_map").fixed(mappings),
    Source::new("pg_ts_dict").fixed(dictionaries),
    Source::new("pg_ts_parser").fixed(parsers),
    Source::new("pg_ts_template").fixed(templates),
];

const SIMPLE_TEMPLATE: Oid = 3727;
const SNOWBALL_TEMPLATE: Oid = 13269;

/// The parser's five functions, and then two for each template.
pub const FUNCTIONS: [(Oid, &str); 9] = [
    (3717, "prsd_start"),
    (3718, "prsd_nexttoken"),
    (3719, "prsd_end"),
    (3720, "prsd_headline"),
    (3721, "prsd_lextype"),
    (3725, "dsimple_init"),
    (3726, "dsimple_lexize"),
    (13267, "dsnowball_init"),
    (13268, "dsnowball_lexize"),
];

fn configurations(_: &Context, rows: &mut Rows) {
    for configuration in Configuration::all() {
        row!(rows,
            oid: configuration.oid(), cfgname: configuration.name(), cfgnamespace: PG_CATALOG,
            cfgowner: BOOTSTRAP_ROLE, cfgparser: PARSER,
        );
    }
}

fn mappings(_: &Context, rows: &mut Rows) {
    for configuration in Configuration::all() {
        for (kind, ..) in KINDS {
            if let Some(dictionary) = configuration.dictionary(kind) {
                row!(rows, mapcfg: configuration.oid(), maptokentype: kind as i32, mapseqno: 1, mapdict: dictionary.oid());
            }
        }
    }
}

fn dictionaries(_: &Context, rows: &mut Rows) {
    for dictionary in Dictionary::all() {
        let options = dictionary.language().map(|language| match dictionary.has_stop_words() {
            true => format!("language = '{language}', stopwords = '{language}'"),
            false => format!("language = '{language}'"),
        });
        row!(rows,
            oid: dictionary.oid(), dictname: dictionary.name(), dictnamespace: PG_CATALOG, dictowner: BOOTSTRAP_ROLE,
            dicttemplate: if options.is_some() { SNOWBALL_TEMPLATE } else { SIMPLE_TEMPLATE }, dictinitoption: options,
        );
    }
}

fn parsers(_: &Context, rows: &mut Rows) {
    let [start, token, end, headline, kinds, ..] = FUNCTIONS.map(|function| function.0);
    row!(rows,
        oid: PARSER, prsname: "default", prsnamespace: PG_CATALOG, prsstart: start, prstoken: token, prsend: end,
        prsheadline: headline, prslextype: kinds,
    );
}

fn templates(_: &Context, rows: &mut Rows) {
    let [.., simple_start, simple_read, snowball_start, snowball_read] = FUNCTIONS.map(|function| function.0);
    for (oid, name, start, read) in [
        (SIMPLE_TEMPLATE, "simple", simple_start, simple_read),
        (SNOWBALL_TEMPLATE, "snowball", snowball_start, snowball_read),
    ] {
        row!(rows, oid: oid, tmplname: name, tmplnamespace: PG_CATALOG, tmplinit: start, tmpllexize: read);
    }
}
