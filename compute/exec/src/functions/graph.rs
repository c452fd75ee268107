//! Table functions over any relation of edges. Each begins with the relation and the names of its two columns of nodes.

use tarn_platform::control::Limit;
use tarn_search::graph::{Direction, Node};
use tarn_sql::expr::Call;
use tarn_types::{Result, Value, oid};

use super::properties::result_row;
use super::{Hosts, Reading};
use crate::context::{Context, check_now};
use crate::eval::Frame;
use crate::search::edges::Edges;

pub fn declare(hosts: &mut Hosts) {
    const WALK: &str = "direction text = 'out', filter text = null";
    const RANK: &str = "damping float8 = 0.85, max_iterations int4 = 100, weight text = null, filter text = null";
    for node in ["int8", "text", "uuid"] {
        let typed = format!("node_type {node}{}, ", if node == "int8" { " = null" } else { "" });
        let functions: [(&str, String, String, Reading<Vec<Value>>); 4] = [
            (
                "traverse",
                format!("start {node}, max_depth int4, {WALK}"),
                format!("node {node}, depth int4, parent {node}"),
                traverse,
            ),
            (
                "shortest_path",
                format!("start {node}, goal {node}, weight text = null, {WALK}"),
                format!("step int4, node {node}, cost float8"),
                shortest_path,
            ),
            ("pagerank", format!("{typed}{RANK}"), format!("node {node}, rank float8"), page_rank),
            ("components", format!("{typed}filter text = null"), format!("node {node}, component {node}"), components),
        ];
        for (name, arguments, columns, body) in functions {
            let declaration =
                format!("graph_{name}(edges regclass, source text, target text, {arguments}) -> setof ({columns})");
            hosts.reading_set(&declaration, body).lax().yields = true;
        }
    }
}

/// `None` if the relation or a column is NULL. The filter is the last argument.
fn edges<'c>(
    cx: &'c Context,
    call: &Call,
    args: &[Value],
    frame: &'c Frame,
    weight: &Value,
) -> Result<Option<Edges<'c>>> {
    let declared = call.builtin().and_then(|function| function.0.columns.iter().find(|column| column.name == "node"));
    let (node_type, filter) = (declared.map_or(oid::INT8, |column| column.ty.oid), &args[args.len() - 1]);
    (!args[..3].iter().any(Value::is_null))
        .then(|| Edges::new(cx, frame, args, node_type, [weight, filter]))
        .transpose()
}

/// Its value says nothing, so one that is given was meant for another argument.
fn check_node_type(args: &[Value]) -> Result<()> {
    if args[3].is_null() {
        Ok(())
    } else {
        bail!(INVALID_PARAMETER_VALUE, "node_type must be a NULL, as in NULL::uuid")
    }
}

fn direction(word: &Value) -> Result<Direction> {
    match word.non_null().map(|word| word.as_str().to_ascii_lowercase()).as_deref() {
        Some("out") => Ok(Direction::Out),
        Some("in") => Ok(Direction::In),
        Some("both") => Ok(Direction::Both),
        _ => bail!(INVALID_PARAMETER_VALUE, "direction must be 'out', 'in' or 'both'"),
    }
}

fn count(number: &Value, name: &str) -> Result<u32> {
    let count = number.non_null().and_then(|number| number.as_int().try_into().ok());
    count.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "{name} must be zero or more"))
}

fn traverse(cx: &Context, call: &Call, args: &[Value], frame: &Frame) -> Result<Vec<Value>> {
    let (start, max_depth, direction) = (&args[3], count(&args[4], "max_depth")?, direction(&args[5])?);
    cx.session.require_within(Limit::GraphDepth, || max_depth.into())?;
    let Some(edges) = edges(cx, call, args, frame, &Value::Null)?.filter(|_| !start.is_null()) else {
        return Ok(Vec::new());
    };
    let network = edges.around(Some((start, direction, max_depth)))?;
    let Some(first) = network.find(start) else {
        return Ok(vec![result_row(call, vec![start.clone(), 0.into(), Value::Null])]);
    };
    let value = |node: Node| network.nodes[node as usize].clone();
    let found = network.graph.traverse(first, direction, max_depth, &check_now)?.into_iter();
    Ok(found
        .map(|(node, depth, parent)| result_row(call, vec![value(node), depth.into(), parent.map(value).into()]))
        .collect())
}

fn shortest_path(cx: &Context, call: &Call, args: &[Value], frame: &Frame) -> Result<Vec<Value>> {
    let (start, goal, direction) = (&args[3], &args[4], direction(&args[6])?);
    let Some(edges) = edges(cx, call, args, frame, &args[5])? else { return Ok(Vec::new()) };
    let network = edges.whole()?;
    let path: Vec<_> = match network.find(start).zip(network.find(goal)) {
        Some((start, goal)) => {
            let path = network.graph.shortest_path(start, goal, direction, &check_now)?;
            path.into_iter().map(|(node, cost)| (&network.nodes[node as usize], cost)).collect()
        }
        None => start.non_null().filter(|start| *start == goal).map(|start| (start, 0.0)).into_iter().collect(),
    };
    cx.session.require_within(Limit::GraphDepth, || path.len().saturating_sub(1) as u64)?;
    let steps = path.into_iter().enumerate();
    Ok(steps.map(|(step, (node, cost))| result_row(call, vec![step.into(), node.clone(), cost.into()])).collect())
}

fn page_rank(cx: &Context, call: &Call, args: &[Value], frame: &Frame) -> Result<Vec<Value>> {
    check_node_type(args)?;
    let [damping, rounds, weight, _] = args.last_chunk().expect("it is declared with these");
    let Some(damping) = damping.non_null().map(Value::as_float).filter(|damping| (0.0..=1.0).contains(damping)) else {
        bail!(INVALID_PARAMETER_VALUE, "damping must be from 0 to 1");
    };
    let rounds = count(rounds, "max_iterations")?;
    let Some(edges) = edges(cx, call, args, frame, weight)? else { return Ok(Vec::new()) };
    let network = edges.whole()?;
    let ranks = network.nodes.iter().zip(network.graph.page_rank(damping, rounds, &check_now)?);
    Ok(ranks.map(|(node, rank)| result_row(call, vec![node.clone(), rank.into()])).collect())
}

fn components(cx: &Context, call: &Call, args: &[Value], frame: &Frame) -> Result<Vec<Value>> {
    check_node_type(args)?;
    let Some(edges) = edges(cx, call, args, frame, &Value::Null)? else { return Ok(Vec::new()) };
    let network = edges.whole()?;
    let members = network.nodes.iter().zip(network.graph.components(&check_now)?);
    Ok(members
        .map(|(node, lowest)| result_row(call, vec![node.clone(), network.nodes[lowest as usize].clone()]))
        .collect())
}
