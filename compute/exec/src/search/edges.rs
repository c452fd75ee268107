//! Reads a relation as the edges of a graph, and keeps that graph for as long as the relation stays the same.
//!
//! The edges are read by a query, so privileges and policies apply. A graph is shared between statements only if it can
//! depend on nothing but committed rows.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tarn_format::{DatabaseId, Lsn};
use tarn_platform::fair::FairCache;
use tarn_platform::memory::Reservation;
use tarn_search::graph::{Direction, Graph, Node};
use tarn_sql::ast::{NodeEnum, NodeExt};
use tarn_sql::bind::{Binder, Clause};
use tarn_sql::catalog::{Column, IndexMethod, Relation, RelationKind, Volatility};
use tarn_sql::{deparse, planner};
use tarn_txn::View;
use tarn_types::{Oid, Result, TypeCatalog, Value, format_type, oid, quote_identifier};

use super::{Memo, view_of};
use crate::context::{Context, check_now};
use crate::eval::Frame;
use crate::reading::Query;
use crate::session::{exhausted, unlocated};
use crate::{access, prepare, statistics};

/// What loading holds for each, at its peak.
const EDGE_BYTES: usize = 40;
const NODE_BYTES: usize = 128;
/// Reading an edge through an index, and a query for that, against 1 for an edge of a scan.
const FETCH_COST: usize = 4;
const QUERY_COST: usize = 200;
const MAX_TRACKED_GRAPHS: usize = 64;

/// A graph whose nodes are numbered in the order of their values.
pub struct Network {
    pub nodes: Vec<Value>,
    pub graph: Graph,
}

impl Network {
    pub fn find(&self, node: &Value) -> Option<Node> {
        self.nodes.binary_search(node).ok().map(|number| number as Node)
    }
}

/// Everything that a graph depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Version {
    database: DatabaseId,
    catalog: u64,
    sql: String,
    /// For each partition.
    commits: Vec<Lsn>,
}

/// A node's graphs.
pub struct Cache {
    graphs: FairCache<Version, Arc<Network>>,
    capacity_bytes: usize,
}

impl Cache {
    pub fn new(capacity_bytes: usize) -> Self {
        Self { graphs: FairCache::new(capacity_bytes, capacity_bytes.max(1)), capacity_bytes }
    }
}

/// For each of a database's graphs, its latest version and what has been spent on walking that through an index.
#[derive(Default)]
pub struct Uses(Mutex<HashMap<String, (Version, usize)>>);

/// Gathers rows of a source, a target and perhaps a weight.
#[derive(Default)]
struct Loader {
    numbers: HashMap<Value, Node>,
    edges: Vec<[Node; 2]>,
    weights: Vec<f64>,
    memory: Reservation,
}

impl Loader {
    fn add(&mut self, row: &[Value]) -> Result<()> {
        if row.iter().any(Value::is_null) {
            return Ok(());
        } else if self.edges.len() >= i32::MAX as usize {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a graph cannot have more than {} edges", i32::MAX);
        }
        if let Some(weight) = row.get(2).map(Value::as_float) {
            if !(0.0..f64::INFINITY).contains(&weight) {
                bail!(
                    INVALID_PARAMETER_VALUE,
                    "an edge has the weight {weight}, but it must be finite and not negative"
                );
            }
            self.weights.push(weight + 0.0);
        }
        let mut bytes = EDGE_BYTES;
        self.edges.push([&row[0], &row[1]].map(|node| {
            let next = self.numbers.len() as Node;
            *self.numbers.entry(node.clone()).or_insert_with(|| {
                bytes += NODE_BYTES + node.heap_bytes();
                next
            })
        }));
        self.memory.grow(bytes).map_err(exhausted)
    }

    fn finish(mut self) -> Result<Arc<Network>> {
        let mut nodes: Vec<(Value, Node)> = self.numbers.into_iter().collect();
        nodes.sort_unstable();
        let mut ranks = vec![0; nodes.len()];
        nodes.iter().zip(0..).for_each(|((_, number), rank)| ranks[*number as usize] = rank);
        self.edges.as_flattened_mut().iter_mut().for_each(|node| *node = ranks[*node as usize]);
        let graph = Graph::new(nodes.len(), &self.edges, &self.weights, &check_now)?;
        Ok(Arc::new(Network { nodes: nodes.into_iter().map(|(node, _)| node).collect(), graph }))
    }
}

/// The edges that a function's arguments name.
pub struct Edges<'c> {
    cx: &'c Context<'c>,
    memo: &'c Memo,
    view: View,
    table: &'c Arc<Relation>,
    ends: [&'c Column; 2],
    node_type: Oid,
    sql: String,
    is_shareable: bool,
}

impl<'c> Edges<'c> {
    /// `named` is the relation, its source column and its target column.
    pub fn new(
        cx: &'c Context,
        frame: &'c Frame,
        named: &[Value],
        node_type: Oid,
        [weight, filter]: [&Value; 2],
    ) -> Result<Self> {
        let table = cx.catalog.relation(named[0].as_oid())?;
        let column = |name: &Value| {
            let missing =
                || err!(UNDEFINED_COLUMN, "column \"{}\" of relation \"{}\" does not exist", name.as_str(), table.name);
            table.column_named(name.as_str()).ok_or_else(missing)
        };
        let (ends, mut list) = ([column(&named[1])?, column(&named[2])?], Vec::new());
        for end in ends {
            let (own, [name, nodes]) =
                (node_type_of(cx, end), [end.ty, tarn_types::Type::of(node_type)].map(|ty| format_type(ty, cx)));
            if own.is_none_or(|own| own != node_type && node_type != oid::TEXT) {
                return Err(err!(
                    DATATYPE_MISMATCH,
                    "column \"{}\" is of type {name}, but the nodes are {nodes}",
                    end.name
                )
                .hint("Nodes are integers, text or uuids. Their type is that of the argument start, or node_type."));
            }
            list.push(format!("{}::{nodes}", quote_identifier(&end.name)));
        }
        list.extend(
            weight
                .non_null()
                .map(column)
                .transpose()?
                .map(|weight| format!("{}::float8", quote_identifier(&weight.name))),
        );
        let condition =
            filter.non_null().map(|text| bind_filter(cx, table, text.as_str()).map_err(unlocated)).transpose()?;
        let is_shareable = matches!(table.kind, RelationKind::Table | RelationKind::MaterializedView)
            && !access::is_under_policies(cx, table)
            && condition
                .as_ref()
                .is_none_or(|condition| planner::volatility(condition, &cx.catalog) == Volatility::Immutable);
        let condition =
            condition.map_or("true".into(), |condition| deparse::stored_expression(cx, &condition, Some(table), false));
        let name = deparse::qualified_name(cx, table.schema, &table.name);
        let sql = format!("SELECT {} FROM {name} WHERE ({condition})", list.join(", "));
        Ok(Self { cx, memo: &frame.memo, view: view_of(cx, frame)?, table, ends, node_type, sql, is_shareable })
    }

    pub fn whole(&self) -> Result<Arc<Network>> {
        self.around(None)
    }

    /// At least the part of the graph that a walk from a node reaches, in a direction and to a depth.
    ///
    /// It reads just that part through an index, until such walks have cost what loading all of it would.
    pub fn around(&self, walk: Option<(&Value, Direction, u32)>) -> Result<Arc<Network>> {
        if let Some((_, known)) = self.memo.with(|known| known.graph.clone()).filter(|known| known.0 == self.sql) {
            return Ok(known);
        }
        // Even for a graph that is cached, this checks the privileges and takes the locks.
        let (query, version) = (Query::new(self.cx, &self.sql, &[])?, self.version());
        let cache = self.cx.session.node().graphs();
        let network = match (version.as_ref().and_then(|version| cache.graphs.get(version)), walk) {
            (Some(cached), _) => cached,
            (None, Some(walk)) if self.has_indexes(walk.1) && self.spend(&version, 0) < self.count_edges() => {
                return self.walk(walk, &version);
            }
            (None, _) => {
                let mut loader = Loader::default();
                query.run(&self.view, Vec::new(), &mut |row| loader.add(row))?;
                let network = loader.finish()?;
                let bytes = network.graph.memory_bytes() + crate::spill::row_bytes(&network.nodes);
                self.spend(&version, 0);
                if let Some(version) = version.filter(|_| bytes <= cache.capacity_bytes) {
                    cache.graphs.insert(self.cx.transaction.database().share(), version, network.clone(), bytes);
                }
                network
            }
        };
        self.memo.with(|known| known.graph = Some((self.sql.clone(), network.clone())));
        Ok(network)
    }

    fn version(&self) -> Option<Version> {
        let leaves = self.is_shareable.then(|| self.cx.catalog.leaves(self.table))?;
        let commits = leaves.iter().map(|leaf| self.view.folded(leaf.storage).version).collect::<Option<_>>()?;
        let (database, catalog) = (self.cx.transaction.database().id(), self.cx.catalog.version());
        Some(Version { database, catalog, sql: self.sql.clone(), commits })
    }

    /// Returns what has been spent on this version. A new version drops the last one from the cache.
    fn spend(&self, version: &Option<Version>, cost: usize) -> usize {
        let Some(version) = version else { return 0 };
        let mut uses = self.cx.session.database_state().graphs.0.lock();
        if uses.len() > MAX_TRACKED_GRAPHS {
            uses.clear();
        }
        let known = uses.entry(self.sql.clone()).or_insert_with(|| (version.clone(), 0));
        if known.0 != *version {
            self.cx.session.node().graphs().graphs.remove(&std::mem::replace(known, (version.clone(), 0)).0);
        }
        known.1 += cost;
        known.1
    }

    fn count_edges(&self) -> usize {
        self.cx.catalog.leaves(self.table).into_iter().map(|leaf| statistics::of(self.cx, leaf).rows as usize).sum()
    }

    /// Each with its position in a row.
    fn leading_ends(&self, direction: Direction) -> impl Iterator<Item = (usize, &'c Column)> {
        let ends = self.ends.into_iter().enumerate().zip([Direction::In, Direction::Out]);
        ends.filter(move |(_, unless)| *unless != direction).map(|(end, _)| end)
    }

    fn has_indexes(&self, direction: Direction) -> bool {
        self.leading_ends(direction).all(|(_, end)| {
            let mut plain = self
                .table
                .indexes
                .iter()
                .filter(|index| index.method == IndexMethod::Btree && index.predicate.is_none());
            node_type_of(self.cx, end) == Some(self.node_type)
                && plain.any(|index| index.keys[0].attribute() == Some(end.attribute))
        })
    }

    fn walk(
        &self,
        (start, direction, depth): (&Value, Direction, u32),
        version: &Option<Version>,
    ) -> Result<Arc<Network>> {
        let array_type = self.cx.array_type(self.node_type).unwrap_or_default();
        let query = |(position, end): (usize, &Column)| {
            let sql = format!("{} AND {} = ANY ($1)", self.sql, quote_identifier(&end.name));
            Query::new(self.cx, &sql, &[array_type]).map(|query| (position, query))
        };
        let queries = self.leading_ends(direction).map(query).collect::<Result<Vec<_>>>()?;
        let (mut loader, mut seen, mut frontier) =
            (Loader::default(), HashSet::from_iter([start.clone()]), vec![start.clone()]);
        let mut cost = QUERY_COST;
        for _ in 0..depth {
            let nodes = Value::array(std::mem::take(&mut frontier));
            for (position, query) in &queries {
                query.run(&self.view, vec![nodes.clone()], &mut |row| {
                    frontier.extend(row[1 - position].non_null().filter(|far| seen.insert((*far).clone())).cloned());
                    cost += FETCH_COST;
                    loader.add(row)
                })?;
            }
            if frontier.is_empty() {
                break;
            }
        }
        self.spend(version, cost);
        loader.finish()
    }
}

fn node_type_of(cx: &Context, column: &Column) -> Option<Oid> {
    match cx.base_oid(column.ty.oid) {
        oid::INT2 | oid::INT4 | oid::INT8 => Some(oid::INT8),
        oid::TEXT | oid::VARCHAR => Some(oid::TEXT),
        oid::UUID => Some(oid::UUID),
        _ => None,
    }
}

/// Only one whole expression parses both with parentheses around it and without.
fn bind_filter(cx: &Context, table: &Relation, text: &str) -> Result<tarn_sql::expr::Expr> {
    prepare::parse(&format!("SELECT WHERE {text}"))?;
    match prepare::parse(&format!("SELECT WHERE ({text}\n)"))?.first().map(|statement| &statement.node) {
        Some(NodeEnum::SelectStmt(select)) if let Some(node) = select.where_clause.get() => {
            Binder::new(cx).with_table(table).condition(node, Clause::EdgeFilter, "filter")
        }
        _ => bail!(SYNTAX_ERROR, "the filter is not a condition"),
    }
}
