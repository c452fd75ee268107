//! EXPLAIN: shows a plan in PostgreSQL's vocabulary, as text or JSON.

mod describe;
mod render;

use std::rc::Rc;
use std::time::Instant;

use arcstr::ArcStr;
use tarn_sql::ast::{ExplainStmt, NodeEnum, NodeExt};
use tarn_types::{Error, Oid, Result, Type, Value, input, oid};

use crate::execution::{self, Table};
use crate::prepare::{self, Prepared};
use crate::session::{Session, option_text};

#[derive(Default)]
struct Options {
    analyze: bool,
    costs: bool,
    timing: bool,
    summary: bool,
    generic: bool,
    json: bool,
}

impl Options {
    fn parse(statement: &ExplainStmt) -> Result<Self> {
        let (mut options, mut timing, mut summary) = (Self { costs: true, ..Self::default() }, None, None);
        for option in nodes!(DefElem, statement.options) {
            let (name, text) = (option.defname.as_str(), option_text(option));
            let flag = || {
                let value =
                    input(text.as_deref().unwrap_or("on"), Type::of(oid::BOOL), &tarn_types::PlainEnv::default());
                value.map(|value| value.is_true()).map_err(|_| err!(SYNTAX_ERROR, "{name} requires a Boolean value"))
            };
            match (name, text.as_deref().unwrap_or_default()) {
                ("analyze", _) => options.analyze = flag()?,
                ("costs", _) => options.costs = flag()?,
                ("timing", _) => timing = Some(flag()?),
                ("summary", _) => summary = Some(flag()?),
                ("generic_plan", _) => options.generic = flag()?,
                // These ask for more detail, of which there is none.
                ("verbose" | "buffers" | "settings" | "wal" | "memory", _) => flag().map(drop)?,
                ("serialize", _) => return Err(Error::unsupported("EXPLAIN (SERIALIZE)")),
                ("format", format @ ("text" | "json")) => options.json = format == "json",
                ("format", format @ ("xml" | "yaml")) => {
                    return Err(Error::unsupported(format_args!("EXPLAIN in format {format}")));
                }
                ("format", other) => {
                    bail!(INVALID_PARAMETER_VALUE, "unrecognized value for EXPLAIN option \"format\": \"{other}\"")
                }
                _ => bail!(SYNTAX_ERROR, "unrecognized EXPLAIN option \"{name}\""),
            }
        }
        if timing == Some(true) && !options.analyze {
            bail!(INVALID_PARAMETER_VALUE, "EXPLAIN option TIMING requires ANALYZE");
        } else if options.generic && options.analyze {
            bail!(INVALID_PARAMETER_VALUE, "EXPLAIN options ANALYZE and GENERIC_PLAN cannot be used together");
        }
        Ok(Self { timing: timing.unwrap_or(options.analyze), summary: summary.unwrap_or(options.analyze), ..options })
    }
}

pub fn columns(statement: &ExplainStmt) -> Vec<(ArcStr, Type)> {
    let is_json = Options::parse(statement).is_ok_and(|options| options.json);
    vec![("QUERY PLAN".into(), Type::of(if is_json { oid::JSON } else { oid::TEXT }))]
}

pub fn run(session: &Session, statement: &ExplainStmt, parameters: &[(Oid, Value)]) -> Result<Table> {
    let (options, began) = (Options::parse(statement)?, Instant::now());
    let (prepared, values) = prepared(session, statement.query.required()?, parameters, &options)?;
    let (cx, mut plan) = if options.analyze { prepared.ready(session) } else { prepared.ready_to_explain(session) }?;
    if !options.generic {
        plan = execution::specialize(&cx, plan, &values)?;
    }
    let planning = began.elapsed();
    let meters = options.analyze.then(|| execution::run_metered(&cx, &plan, values)).transpose()?;
    let times = [("Planning Time", planning), ("Execution Time", began.elapsed() - planning)];
    let times = &times[..if options.summary { 1 + usize::from(options.analyze) } else { 0 }];
    let tree = describe::plan(&cx, &plan, meters.as_ref())?;
    let lines =
        if options.json { vec![render::json(&tree, &options, times)] } else { render::text(&tree, &options, times) };
    Ok(Table { columns: columns(statement), rows: lines.into_iter().map(|line| vec![line.into()]).collect() })
}

fn prepared(
    session: &Session,
    node: &NodeEnum,
    parameters: &[(Oid, Value)],
    options: &Options,
) -> Result<(Rc<Prepared>, Vec<Value>)> {
    match node {
        NodeEnum::ExecuteStmt(execute) => session.prepared_statement(execute, parameters),
        NodeEnum::DeclareCursorStmt(cursor) => prepared(session, cursor.query.required()?, parameters, options),
        NodeEnum::CreateTableAsStmt(create) if !options.analyze => {
            prepared(session, create.query.required()?, parameters, options)
        }
        _ if !prepare::is_plannable(node) => Err(Error::unsupported("EXPLAIN of this kind of statement")),
        _ => {
            let (types, values): (Vec<Oid>, Vec<Value>) = parameters.iter().cloned().unzip();
            let prepared = Prepared::new(session, Rc::new(node.clone()), &types)?;
            if prepared.parameter_types.len() > values.len() && !options.generic {
                bail!(UNDEFINED_PARAMETER, "there is no parameter ${}", prepared.parameter_types.len());
            }
            Ok((Rc::new(prepared), values))
        }
    }
}
