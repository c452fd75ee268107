//! The functions that read text or JSON through the parser and a configuration.

use super::records;
use crate::json::{parse, write_string};
use crate::search::headline::{Options, headline};
use crate::search::tokens::{KINDS, Token, Tokens};
use crate::search::{Configuration, Dictionary, Document, Operator, PARSER, TsVector, syntax};
use crate::{Body, Call, Json, Registry, Result, Rows, Value, oid};

pub(super) fn declare(registry: &mut Registry) {
    let mut define = |name: &str, arguments: &str, result: &str, body| {
        registry.scalar(&format!("{name}(regconfig, {arguments}) -> {result}"), body);
        registry.scalar(&format!("{name}({arguments}) -> {result}"), body).stable();
    };
    define("to_tsvector", "text", "tsvector", |call, args| vector(call, args).map(Value::from));
    for ty in ["json", "jsonb"] {
        define("to_tsvector", ty, "tsvector", json_vector);
        define(&format!("{ty}_to_tsvector"), &format!("{ty}, jsonb"), "tsvector", json_vector);
    }
    for ty in ["text", "json", "jsonb"] {
        define("ts_headline", &format!("{ty}, tsquery"), ty, headlines);
        define("ts_headline", &format!("{ty}, tsquery, text"), ty, headlines);
    }
    define("to_tsquery", "text", "tsquery", |call, args| {
        let (configuration, args) = configured(call, args)?;
        syntax::query(args[0].as_str(), Some(configuration), call.env).map(Value::from)
    });
    define("plainto_tsquery", "text", "tsquery", |call, args| plain_query(call, args, Operator::And));
    define("phraseto_tsquery", "text", "tsquery", |call, args| plain_query(call, args, Operator::Phrase(1)));
    define("websearch_to_tsquery", "text", "tsquery", |call, args| {
        let (configuration, args) = configured(call, args)?;
        syntax::web_query(args[0].as_str(), configuration, call.env).map(Value::from)
    });
    registry
        .define("text @@ tsquery -> bool; ts_match_tq(text, tsquery) -> bool", |call, args| {
            args[1].as_tsquery().matches(&vector(call, args)?, call.env).map(Value::from)
        })
        .stable();
    registry
        .define("text @@ text -> bool; ts_match_tt(text, text) -> bool", |call, args| {
            let query = plain_query(call, &args[1..], Operator::And)?;
            query.as_tsquery().matches(&vector(call, args)?, call.env).map(Value::from)
        })
        .stable();
    inspection(registry);
}

fn inspection(registry: &mut Registry) {
    registry
        .define("get_current_ts_config() -> regconfig", |call, _| Ok(call.env.formats().search.configuration.into()))
        .stable();
    registry.define("ts_lexize(regdictionary, text) -> text[]", |_, args| {
        Ok(Value::array(Dictionary::find(args[0].as_oid())?.lexeme(args[1].as_str())))
    });
    let parsers = ["parser_oid oid", "parser_name text"];
    let kinds = "ts_token_type($) -> setof (tokid int4, alias text, description text)";
    registry.declare_for(&parsers, kinds, Body::Set(token_kinds));
    registry.declare_for(&parsers, "ts_parse($, txt text) -> setof (tokid int4, token text)", Body::Set(parse_text));
    let steps = "ts_debug($) -> setof (alias text, description text, token text, dictionaries regdictionary[], \
        dictionary regdictionary, lexemes text[])";
    registry.declare_for(&["config regconfig, document text", "document text"], steps, Body::Set(debug)).stable();
}

/// The configuration that is the first argument or else the default, and the other arguments.
fn configured<'a>(call: &Call, args: &'a [Value]) -> Result<(Configuration, &'a [Value])> {
    match args {
        [first @ Value::Int(_), rest @ ..] => Ok((Configuration::find(first.as_oid())?, rest)),
        _ => Ok((Configuration::find(call.env.formats().search.configuration)?, args)),
    }
}

fn vector(call: &Call, args: &[Value]) -> Result<TsVector> {
    let (configuration, args) = configured(call, args)?;
    let mut document = Document::new(configuration, call.env);
    document.add(args[0].as_str())?;
    document.finish()
}

fn plain_query(call: &Call, args: &[Value], operator: Operator) -> Result<Value> {
    let (configuration, args) = configured(call, args)?;
    syntax::plain_query(args[0].as_str(), operator, configuration, call.env).map(Value::from)
}

/// The kinds of text in a JSON document, as a filter names them.
const STRING: &str = "string";
const NUMERIC: &str = "numeric";
const BOOLEAN: &str = "boolean";
const KEY: &str = "key";

fn json_vector(call: &Call, args: &[Value]) -> Result<Value> {
    let (configuration, args) = configured(call, args)?;
    let wanted = args.get(1).map_or(Ok(vec![STRING]), |filter| json_filter(filter.as_jsonb()))?;
    let mut document = Document::new(configuration, call.env);
    let mut add = |kind: &str, text: &str| {
        if wanted.contains(&kind) && document.add(text)? {
            document.separate();
        }
        Ok(())
    };
    match &args[0] {
        Value::Jsonb(tree) => each_in_jsonb(tree, &mut add)?,
        text => each_in_json(text.as_str().trim(), &mut add)?,
    }
    document.finish().map(Value::from)
}

fn json_filter(filter: &Json) -> Result<Vec<&'static str>> {
    let names = match filter {
        Json::Object(_) => bail!(INVALID_PARAMETER_VALUE, "wrong flag type, only arrays and scalars are allowed"),
        Json::Array(names) => &names[..],
        name => std::slice::from_ref(name),
    };
    let mut wanted = Vec::new();
    for name in names {
        let Json::String(name) = name else { bail!(INVALID_PARAMETER_VALUE, "flag array element is not a string") };
        let kinds = [STRING, NUMERIC, BOOLEAN, KEY];
        match kinds.into_iter().find(|kind| kind.eq_ignore_ascii_case(name)) {
            Some(kind) => wanted.push(kind),
            None if name.eq_ignore_ascii_case("all") => wanted.extend(kinds),
            None => bail!(INVALID_PARAMETER_VALUE, "wrong flag in flag array: \"{name}\""),
        }
    }
    Ok(wanted)
}

/// Takes a kind of text, and the text.
type Visit<'a> = &'a mut dyn FnMut(&str, &str) -> Result<()>;

fn each_in_jsonb(json: &Json, visit: Visit) -> Result<()> {
    match json {
        Json::Null => Ok(()),
        Json::String(text) => visit(STRING, text),
        Json::Number(_) => visit(NUMERIC, &json.to_string()),
        Json::Bool(_) => visit(BOOLEAN, &json.to_string()),
        Json::Array(elements) => elements.iter().try_for_each(|element| each_in_jsonb(element, visit)),
        Json::Object(members) => {
            members.iter().try_for_each(|(key, value)| visit(KEY, key).and_then(|()| each_in_jsonb(value, visit)))
        }
    }
}

fn each_in_json(json: &str, visit: Visit) -> Result<()> {
    match json.as_bytes()[0] {
        b'n' => Ok(()),
        b'"' => visit(STRING, &parse::unescape(json)?),
        b't' | b'f' => visit(BOOLEAN, json),
        b'[' => parse::elements(json)?.into_iter().try_for_each(|element| each_in_json(element, visit)),
        b'{' => {
            let members = parse::members(json)?;
            members.iter().try_for_each(|(key, value)| visit(KEY, key).and_then(|()| each_in_json(value, visit)))
        }
        _ => visit(NUMERIC, json),
    }
}

/// Of a text, or of each string in a JSON document.
fn headlines(call: &Call, args: &[Value]) -> Result<Value> {
    let (configuration, args) = configured(call, args)?;
    let options = Options::parse(args.get(2).map_or("", Value::as_str))?;
    let change = |text: &str| headline(text, args[1].as_tsquery(), configuration, &options, call.env);
    match call.result.oid {
        oid::JSONB => change_jsonb(args[0].as_jsonb(), &change).map(Value::from),
        oid::JSON => {
            let mut out = String::new();
            change_json(args[0].as_str().trim(), &change, &mut out).map(|()| out.into())
        }
        _ => change(args[0].as_str()).map(Value::from),
    }
}

type Change<'a> = &'a dyn Fn(&str) -> Result<String>;

fn change_jsonb(json: &Json, change: Change) -> Result<Json> {
    match json {
        Json::String(text) => Ok(Json::String(change(text)?.into())),
        Json::Array(elements) => {
            Json::array(elements.iter().map(|element| change_jsonb(element, change)).collect::<Result<_>>()?)
        }
        Json::Object(members) => {
            let changed = members.iter().map(|(key, value)| Ok((key.clone(), change_jsonb(value, change)?)));
            Json::object(changed.collect::<Result<_>>()?)
        }
        other => Ok(other.clone()),
    }
}

/// Writes no white space.
fn change_json(json: &str, change: Change, out: &mut String) -> Result<()> {
    let items: Vec<_> = match json.as_bytes()[0] {
        b'[' => parse::elements(json)?.into_iter().map(|element| (None, element)).collect(),
        b'{' => parse::members(json)?.into_iter().map(|(key, value)| (Some(key), value)).collect(),
        first => {
            match first {
                b'"' => write_string(&change(&parse::unescape(json)?)?, out),
                _ => out.push_str(json),
            }
            return crate::error::check_size(out.len());
        }
    };
    out.push_str(&json[..1]);
    for (index, (key, value)) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(','));
        if let Some(key) = key {
            write_string(&key, out);
            out.push(':');
        }
        change_json(value, change, out)?;
    }
    out.push_str(&json[json.len() - 1..]);
    Ok(())
}

fn require_parser(parser: &Value) -> Result<()> {
    match parser {
        Value::Int(_) if parser.as_oid() == PARSER => Ok(()),
        Value::Int(oid) => bail!(UNDEFINED_OBJECT, "text search parser with OID {oid} does not exist"),
        name => match name.as_str().to_ascii_lowercase().replace('"', "").as_str() {
            "default" | "pg_catalog.default" => Ok(()),
            name => bail!(UNDEFINED_OBJECT, "text search parser \"{name}\" does not exist"),
        },
    }
}

fn token_kinds(_: &Call, args: &[Value]) -> Result<Rows> {
    require_parser(&args[0])?;
    let kinds = KINDS.map(|(kind, alias, description)| [(kind as i32).into(), alias.into(), description.into()]);
    Ok(records([("tokid", oid::INT4), ("alias", oid::TEXT), ("description", oid::TEXT)], kinds))
}

fn tokens<'a>(call: &Call, text: &'a Value) -> Result<Vec<Token<'a>>> {
    Tokens::new(text.as_str()).map(|token| call.env.check_interrupts().map(|()| token)).collect()
}

fn parse_text(call: &Call, args: &[Value]) -> Result<Rows> {
    require_parser(&args[0])?;
    let found = tokens(call, &args[1])?.into_iter().map(|token| [(token.kind as i32).into(), token.text.into()]);
    Ok(records([("tokid", oid::INT4), ("token", oid::TEXT)], found))
}

fn debug(call: &Call, args: &[Value]) -> Result<Rows> {
    let (configuration, args) = configured(call, args)?;
    let steps = tokens(call, &args[0])?.into_iter().map(|token| {
        let ((_, alias, description), dictionary) =
            (KINDS[token.kind as usize - 1], configuration.dictionary(token.kind));
        let lexemes = dictionary.map(|dictionary| Value::array(dictionary.lexeme(token.text)));
        let oid = dictionary.map(Dictionary::oid);
        [alias.into(), description.into(), token.text.into(), Value::array(oid), oid.into(), lexemes.into()]
    });
    let columns = [
        ("alias", oid::TEXT),
        ("description", oid::TEXT),
        ("token", oid::TEXT),
        ("dictionaries", oid::REGDICTIONARY_ARRAY),
        ("dictionary", oid::REGDICTIONARY),
        ("lexemes", oid::TEXT_ARRAY),
    ];
    Ok(records(columns, steps))
}
