//! The parser's syntax tree, and shorthands for reading it.

pub use pg_query::NodeEnum;
pub use pg_query::protobuf::a_const::Val;
// Everything but `String`, which would shadow the standard one.
pub use pg_query::protobuf::*;
pub use std::string::String;
use tarn_types::{Error, Result, err};

/// Reaches the content of a node through the layers of `Option` and `Box` around it.
pub trait NodeExt {
    fn get(&self) -> Option<&NodeEnum>;

    /// The content of a node that the grammar always provides.
    fn required(&self) -> Result<&NodeEnum> {
        self.get().ok_or_else(malformed)
    }

    /// The text of a `String` node.
    fn text(&self) -> Option<&str> {
        match self.get()? {
            NodeEnum::String(string) => Some(&string.sval),
            _ => None,
        }
    }

    /// The items of a `List` node, and none for anything else.
    fn items(&self) -> &[Node] {
        match self.get() {
            Some(NodeEnum::List(list)) => &list.items,
            _ => &[],
        }
    }
}

impl NodeExt for Node {
    fn get(&self) -> Option<&NodeEnum> {
        self.node.as_ref()
    }
}

impl NodeExt for Option<Box<Node>> {
    fn get(&self) -> Option<&NodeEnum> {
        self.as_ref()?.node.as_ref()
    }
}

/// The error for a tree of a shape that the grammar never builds.
pub fn malformed() -> Error {
    err!(INTERNAL_ERROR, "unexpected shape of syntax tree")
}

/// Iterates over the nodes of one variant in a list: `nodes!(ResTarget, &select.target_list)`.
#[macro_export]
macro_rules! nodes {
    ($variant:ident, $list:expr) => {
        $list.iter().filter_map(|node| match &node.node {
            Some($crate::ast::NodeEnum::$variant(inner)) => Some(inner),
            _ => None,
        })
    };
}

/// The parts of a dotted name, or a list of names.
pub fn names(list: &[Node]) -> Vec<&str> {
    list.iter().filter_map(NodeExt::text).collect()
}

pub fn node(content: NodeEnum) -> Node {
    Node { node: Some(content) }
}

pub fn string(text: &str) -> Node {
    node(NodeEnum::String(pg_query::protobuf::String { sval: text.to_owned() }))
}

/// Points a result's error at a location from the tree, unless it already has a position.
pub trait Locate {
    #[must_use]
    fn at(self, location: i32) -> Self;
}

impl<T> Locate for Result<T> {
    fn at(self, location: i32) -> Self {
        self.map_err(|error| error.at(location))
    }
}

/// Where an expression starts, or -1.
pub fn location(node: &NodeEnum) -> i32 {
    let leftmost = |inner: Option<&NodeEnum>, own: i32| match inner.map(location) {
        Some(inner) if inner >= 0 && (own < 0 || inner < own) => inner,
        _ => own,
    };
    match node {
        NodeEnum::AConst(n) => n.location,
        NodeEnum::ColumnRef(n) => n.location,
        NodeEnum::ParamRef(n) => n.location,
        NodeEnum::FuncCall(n) => n.location,
        NodeEnum::CaseExpr(n) => n.location,
        NodeEnum::AArrayExpr(n) => n.location,
        NodeEnum::RowExpr(n) => n.location,
        NodeEnum::CoalesceExpr(n) => n.location,
        NodeEnum::MinMaxExpr(n) => n.location,
        NodeEnum::SetToDefault(n) => n.location,
        NodeEnum::SqlvalueFunction(n) => n.location,
        NodeEnum::SubLink(n) => leftmost(n.testexpr.get(), n.location),
        NodeEnum::AExpr(n) => leftmost(n.lexpr.get(), n.location),
        NodeEnum::TypeCast(n) => leftmost(n.arg.get(), n.location),
        NodeEnum::BoolExpr(n) => leftmost(n.args.first().and_then(NodeExt::get), n.location),
        NodeEnum::NullTest(n) => leftmost(n.arg.get(), n.location),
        NodeEnum::AIndirection(n) => leftmost(n.arg.get(), -1),
        _ => -1,
    }
}
