//! The built-in triggers that keep a `tsvector` column up to date with columns of text.

use tarn_sql::catalog::{Column, Trigger, TriggerEvent, TriggerMoment};
use tarn_types::search::{Configuration, Document};
use tarn_types::{Function, Oid, Result, TypeCatalog, Value, oid};

use super::trigger::Occasion;
use crate::{Context, functions};

/// The trigger's arguments are the vector's column, the configuration or its column, and the columns of text.
pub(super) fn fire(cx: &Context, function: &Function, trigger: &Trigger, occasion: &Occasion) -> Result<Vec<Value>> {
    let name = &function.name;
    let Some(row) = occasion.new.filter(|_| trigger.moment == TriggerMoment::Before) else {
        bail!(TRIGGER_PROTOCOL_VIOLATED, "{name} must be fired for each row before INSERT or UPDATE");
    };
    let Some(([target, configuration], sources @ [_, ..])) = trigger.arguments.split_first_chunk() else {
        bail!(INVALID_PARAMETER_VALUE, "{name} needs a tsvector column, a configuration and columns of text");
    };
    let column = |name: &str, types: &[Oid], noun: &str| -> Result<&Column> {
        match occasion.table.column_named(name) {
            Some(column) if types.contains(&cx.base_oid(column.ty.oid)) => Ok(column),
            Some(_) => bail!(DATATYPE_MISMATCH, "column \"{name}\" is not of {noun} type"),
            None => bail!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"),
        }
    };
    let target = column(target, &[oid::TSVECTOR], "tsvector")?;
    let configuration = if name.ends_with("_column") {
        let value = row[column(configuration, &[oid::REGCONFIG], "regconfig")?.position()].non_null();
        let is_null = || err!(NULL_VALUE_NOT_ALLOWED, "configuration column \"{configuration}\" must not be null");
        value.ok_or_else(is_null)?.as_oid()
    } else if configuration.contains('.') {
        functions::object_oid(cx, oid::REGCONFIG, configuration)?
    } else {
        bail!(INVALID_PARAMETER_VALUE, "text search configuration name \"{configuration}\" must be schema-qualified");
    };
    let texts = sources.iter().map(|name| column(name, &[oid::TEXT, oid::VARCHAR, oid::CITEXT], "a character"));
    let (texts, mut changed) = (texts.collect::<Result<Vec<_>>>()?, row.to_vec());
    if occasion.event == TriggerEvent::Insert || texts.iter().any(|text| occasion.assigned.contains(&text.name)) {
        let mut document = Document::new(Configuration::find(configuration)?, cx);
        for text in texts.iter().filter_map(|text| row[text.position()].non_null()) {
            document.add(text.as_str())?;
        }
        changed[target.position()] = document.finish()?.into();
    }
    Ok(changed)
}
