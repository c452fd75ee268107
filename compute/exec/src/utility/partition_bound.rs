//! Reads a partition's bound, and makes sure that no row could belong to two partitions.

use tarn_sql::ast::{self, NodeEnum, NodeExt};
use tarn_sql::bind::{Binder, Clause, Coercion};
use tarn_sql::catalog::*;
use tarn_sql::expr::Expr;
use tarn_types::{Result, Value};

use super::ddl::{Ddl, given};
use crate::eval;

fn overlaps(new: &PartitionBound, old: &PartitionBound) -> Result<bool> {
    use PartitionBound::*;
    Ok(match (new, old) {
        (Default, Default) => true,
        (List(new), List(old)) => new.iter().any(|value| old.contains(value)),
        (Range { from, to }, Range { from: old_from, to: old_to }) => from < old_to && old_from < to,
        (Hash { modulus, remainder }, Hash { modulus: old_modulus, remainder: old_remainder }) => {
            let smaller = *modulus.min(old_modulus);
            if modulus.max(old_modulus) % smaller != 0 {
                bail!(
                    INVALID_OBJECT_DEFINITION,
                    "every hash partition modulus must be a factor of the next larger modulus"
                );
            }
            remainder % smaller == old_remainder % smaller
        }
        _ => false,
    })
}

impl Ddl<'_> {
    pub fn partition_bound(
        &self,
        parent: &Relation,
        name: &str,
        written: &ast::PartitionBoundSpec,
    ) -> Result<PartitionBound> {
        let bound =
            self.read_bound(given(&parent.partition_key)?, written).map_err(|error| error.at(written.location))?;
        if matches!(&bound, PartitionBound::Range { from, to } if from >= to) {
            bail!(INVALID_OBJECT_DEFINITION, "empty range bound specified for partition \"{name}\"");
        }
        for sibling in self.catalog.partitions(parent.oid) {
            if overlaps(&bound, &given(&sibling.partition_of)?.bound)? {
                let conflict = if written.is_default { "conflicts with existing default" } else { "would overlap" };
                return Err(err!(
                    INVALID_OBJECT_DEFINITION,
                    "partition \"{name}\" {conflict} partition \"{}\"",
                    sibling.name
                )
                .at(written.location));
            }
        }
        Ok(bound)
    }

    fn read_bound(&self, key: &PartitionKey, written: &ast::PartitionBoundSpec) -> Result<PartitionBound> {
        Ok(match (key.strategy, written.strategy.as_str()) {
            (PartitionStrategy::Hash, _) if written.is_default => {
                bail!(INVALID_TABLE_DEFINITION, "a hash-partitioned table may not have a default partition")
            }
            _ if written.is_default => PartitionBound::Default,
            (PartitionStrategy::Hash, "h") if !(0..written.modulus).contains(&written.remainder) => {
                bail!(INVALID_TABLE_DEFINITION, "remainder for hash partition must be less than a positive modulus")
            }
            (PartitionStrategy::Hash, "h") => {
                PartitionBound::Hash { modulus: written.modulus as u32, remainder: written.remainder as u32 }
            }
            (PartitionStrategy::List, "l") => {
                let values = written.listdatums.iter().map(|node| self.bound_value(node.required()?, &key.keys[0]));
                PartitionBound::List(values.collect::<Result<indexmap::IndexSet<_>>>()?.into_iter().collect())
            }
            (PartitionStrategy::Range, "r")
                if [&written.lowerdatums, &written.upperdatums].map(Vec::len) != [key.keys.len(); 2] =>
            {
                bail!(INVALID_TABLE_DEFINITION, "FROM and TO must specify exactly one value per partitioning column")
            }
            (PartitionStrategy::Range, "r") => PartitionBound::Range {
                from: self.edges(&written.lowerdatums, key)?,
                to: self.edges(&written.upperdatums, key)?,
            },
            (strategy, _) => {
                bail!(
                    INVALID_TABLE_DEFINITION,
                    "invalid bound specification for a {} partition",
                    format!("{strategy:?}").to_lowercase()
                )
            }
        })
    }

    fn edges(&self, nodes: &[ast::Node], key: &PartitionKey) -> Result<Vec<RangeEdge>> {
        let mut edges = Vec::new();
        for (node, part) in nodes.iter().zip(&key.keys) {
            let edge = match node.required()? {
                NodeEnum::ColumnRef(word) if ast::names(&word.fields) == ["minvalue"] => RangeEdge::Min,
                NodeEnum::ColumnRef(word) if ast::names(&word.fields) == ["maxvalue"] => RangeEdge::Max,
                node => RangeEdge::Value(self.bound_value(node, part)?),
            };
            if edge == RangeEdge::Value(Value::Null) {
                bail!(INVALID_OBJECT_DEFINITION, "cannot specify NULL in range bound");
            }
            if edges.last().is_some_and(|last| !matches!(last, RangeEdge::Value(_)) && *last != edge) {
                bail!(DATATYPE_MISMATCH, "every bound following MINVALUE or MAXVALUE must be the same");
            }
            edges.push(edge);
        }
        Ok(edges)
    }

    fn bound_value(&self, node: &NodeEnum, part: &Expr) -> Result<Value> {
        let mut binder = Binder::new(&self.cx);
        let value = binder.expression(node, Clause::PartitionBound)?;
        let Some(value) = binder.coerce(value, part.ty(), Coercion::Assignment)? else {
            bail!(DATATYPE_MISMATCH, "specified value cannot be cast to type {}", self.type_name(part.ty().oid));
        };
        eval::evaluate(self, &value, &[], &[])
    }
}
