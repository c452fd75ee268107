//! The views of `information_schema` that describe a type: those of columns, domains, routines and parameters.

use tarn_sql::catalog::*;
use tarn_sql::deparse;
use tarn_types::{MAX_NAME_BYTES, Type, TypeCatalog, format_type, oid};

use super::rows::{Rows, Source, yes_or_no};
use super::standard::{can_use, can_use_column, is_column_updatable, is_table_or_view, owns, table_row};
use crate::context::Context;

pub const SOURCES: &[Source] = &[
    Source::new("columns").relations(|cx, table, rows| columns(cx, table, rows, false)).keys(&["table_name"]),
    Source::new("column_domain_usage")
        .relations(|cx, table, rows| columns(cx, table, rows, true))
        .keys(&["table_name"]),
    Source::new("column_udt_usage").relations(|cx, table, rows| columns(cx, table, rows, false)).keys(&["table_name"]),
    Source::new("element_types").objects(element_types),
    Source::new("user_defined_types").relations(composite_types),
    Source::new("attributes").relations(attributes),
    Source::new("domains").objects(domains),
    Source::new("routines").objects(routines),
    Source::new("parameters").objects(parameters),
];

/// What PostgreSQL adds to a length or a precision in a type's modifier.
const HEADER_BYTES: i32 = 4;
const MAX_CHARACTER_BYTES: i32 = 4;
const MAX_STRING_BYTES: i32 = 1 << 30;
const DEFAULT_TIME_PRECISION: i32 = 6;

/// A type as the standard describes it.
#[derive(Clone, Copy)]
pub struct TypeFacts(pub Type);

impl TypeFacts {
    fn modifier(self) -> Option<i32> {
        Some(self.0.typmod).filter(|typmod| *typmod >= 0)
    }

    pub fn maximum_length(self) -> Option<i32> {
        match self.0.oid {
            oid::BPCHAR | oid::VARCHAR => self.modifier().map(|typmod| typmod - HEADER_BYTES),
            oid::BIT | oid::VARBIT => self.modifier(),
            _ => None,
        }
    }

    pub fn octet_length(self) -> Option<i32> {
        let bytes = self.maximum_length().map_or(MAX_STRING_BYTES, |length| length.saturating_mul(MAX_CHARACTER_BYTES));
        matches!(self.0.oid, oid::TEXT | oid::BPCHAR | oid::VARCHAR).then_some(bytes)
    }

    pub fn precision(self) -> Option<i32> {
        match self.0.oid {
            oid::INT2 => Some(16),
            oid::INT4 => Some(32),
            oid::INT8 => Some(64),
            oid::FLOAT4 => Some(24),
            oid::FLOAT8 => Some(53),
            oid::NUMERIC => self.modifier().map(|typmod| (typmod - HEADER_BYTES) >> 16),
            _ => None,
        }
    }

    pub fn radix(self) -> Option<i32> {
        if self.0.oid == oid::NUMERIC { Some(10) } else { self.precision().map(|_| 2) }
    }

    pub fn scale(self) -> Option<i32> {
        match self.0.oid {
            oid::INT2 | oid::INT4 | oid::INT8 => Some(0),
            oid::NUMERIC => self.modifier().map(|typmod| (typmod - HEADER_BYTES) & 0xffff),
            _ => None,
        }
    }

    pub fn time_precision(self) -> Option<i32> {
        let written = self.modifier().map(|typmod| typmod & 0xffff).filter(|digits| *digits != 0xffff);
        match self.0.oid {
            oid::DATE => Some(0),
            oid::TIME | oid::TIMETZ | oid::TIMESTAMP | oid::TIMESTAMPTZ | oid::INTERVAL => {
                Some(written.unwrap_or(DEFAULT_TIME_PRECISION))
            }
            _ => None,
        }
    }

    fn name(self, cx: &Context) -> String {
        match cx.type_info(self.0.oid) {
            Ok(info) if info.element != 0 => "ARRAY".to_owned(),
            _ if cx.catalog.schema_of_type(self.0.oid) == Some(PG_CATALOG) => format_type(Type::of(self.0.oid), cx),
            _ => "USER-DEFINED".to_owned(),
        }
    }

    fn identity<'c>(self, cx: &'c Context) -> (&'c str, Option<&'c str>, Option<&'c str>) {
        let schema = cx.catalog.schema_of_type(self.0.oid).map(|schema| cx.catalog.schema_name(schema));
        (cx.session.database_name(), schema, cx.type_info(self.0.oid).ok().map(|info| info.name.as_str()))
    }

    fn fill_name(self, cx: &Context, rows: &mut Rows) {
        let (database, schema, name) = self.identity(cx);
        fill!(rows, data_type: self.name(cx), udt_catalog: database, udt_schema: schema, udt_name: name);
    }

    pub(super) fn fill(self, cx: &Context, rows: &mut Rows) {
        let fields = (self.0.oid == oid::INTERVAL)
            .then(|| format_type(self.0, cx).split_once(' ').map(|name| name.1.to_uppercase()));
        self.fill_name(cx, rows);
        fill!(rows,
            character_maximum_length: self.maximum_length(), character_octet_length: self.octet_length(),
            numeric_precision: self.precision(), numeric_precision_radix: self.radix(), numeric_scale: self.scale(),
            datetime_precision: self.time_precision(), interval_type: fields,
        );
    }
}

fn fill_collation(cx: &Context, rows: &mut Rows, collation: Option<&arcstr::ArcStr>) {
    if let Some(name) = collation {
        fill!(rows,
            collation_catalog: cx.session.database_name(), collation_schema: "pg_catalog", collation_name: name,
        );
    }
}

fn is_never_null(domain: &Domain) -> bool {
    domain.constraints.iter().any(|constraint| constraint.check.is_none())
}

fn columns(cx: &Context, table: &Relation, rows: &mut Rows, only_of_domains: bool) {
    for column in table.live_columns().filter(|column| is_table_or_view(table) && can_use_column(cx, table, column)) {
        let domain = cx.catalog.find_type(column.ty.oid).and_then(|ty| ty.domain());
        if only_of_domains && domain.is_none() {
            continue;
        }
        let expression =
            column.default.as_ref().map(|default| deparse::stored_expression(cx, &default.expr, Some(table), false));
        let (default, generation) = if column.generated.is_some() { (None, expression) } else { (expression, None) };
        let sequence = column.identity.and_then(|identity| cx.catalog.find_relation(identity.sequence)?.sequence);
        let text = |part: fn(Sequence) -> i64| sequence.map(|sequence| part(sequence).to_string());
        table_row(cx, table, rows);
        TypeFacts(domain.map_or(column.ty, |domain| domain.base)).fill(cx, rows);
        fill_collation(cx, rows, column.collation.as_ref());
        fill!(rows,
            column_name: &column.name, ordinal_position: column.attribute, column_default: default,
            is_nullable: yes_or_no(!column.not_null && !domain.is_some_and(is_never_null)),
            dtd_identifier: column.attribute.to_string(), is_self_referencing: "NO",
            is_identity: yes_or_no(column.identity.is_some()),
            identity_generation: column.identity.map(|identity| if identity.always { "ALWAYS" } else { "BY DEFAULT" }),
            identity_start: text(|s| s.start), identity_increment: text(|s| s.increment),
            identity_maximum: text(|s| s.max), identity_minimum: text(|s| s.min),
            identity_cycle: yes_or_no(sequence.is_some_and(|sequence| sequence.cycle)),
            is_generated: if generation.is_some() { "ALWAYS" } else { "NEVER" }, generation_expression: generation,
            is_updatable: yes_or_no(is_column_updatable(cx, table, column)),
        );
        if domain.is_some() {
            let (database, schema, name) = TypeFacts(column.ty).identity(cx);
            fill!(rows, domain_catalog: database, domain_schema: schema, domain_name: name);
        }
    }
}

fn attributes(cx: &Context, composite: &Relation, rows: &mut Rows) {
    for column in composite
        .live_columns()
        .filter(|_| composite.kind == RelationKind::CompositeType && can_use(cx, composite, Securable::Type))
    {
        let (database, schema, name) = TypeFacts(column.ty).identity(cx);
        rows.start();
        TypeFacts(column.ty).fill(cx, rows);
        fill_collation(cx, rows, column.collation.as_ref());
        fill!(rows,
            udt_schema: cx.catalog.schema_name(composite.schema), udt_name: &composite.name,
            attribute_name: &column.name, ordinal_position: column.attribute, is_nullable: "YES",
            attribute_udt_catalog: database, attribute_udt_schema: schema, attribute_udt_name: name,
            dtd_identifier: column.attribute.to_string(), is_derived_reference_attribute: "NO",
        );
    }
}

fn composite_types(cx: &Context, composite: &Relation, rows: &mut Rows) {
    if composite.kind == RelationKind::CompositeType && can_use(cx, composite, Securable::Type) {
        row!(rows,
            user_defined_type_catalog: cx.session.database_name(), user_defined_type_name: &composite.name,
            user_defined_type_schema: cx.catalog.schema_name(composite.schema),
            user_defined_type_category: "STRUCTURED", is_instantiable: "YES",
        );
    }
}

/// The elements of each array type that an object uses, numbered as the other views number that use.
fn element_types(cx: &Context, object: &Object, rows: &mut Rows) {
    let of_columns = |table: &Relation| table.live_columns().map(|column| (column.attribute, column.ty.oid)).collect();
    let (kind, name, uses): (_, _, Vec<(u16, u32)>) = match object {
        Object::Relation(table) if is_table_or_view(table) => ("TABLE", table.name.to_string(), of_columns(table)),
        Object::Relation(composite) if composite.kind == RelationKind::CompositeType => {
            ("USER-DEFINED TYPE", composite.name.to_string(), of_columns(composite))
        }
        Object::Type(ty) if let Some(domain) = ty.domain() => {
            ("DOMAIN", ty.name.to_string(), vec![(1, domain.base.oid)])
        }
        Object::Routine(routine) => {
            let types = [routine.returns].into_iter().chain(routine.parameters.iter().map(|parameter| parameter.ty));
            ("ROUTINE", specific_name(&routine.name, routine.oid), (0..).zip(types).collect())
        }
        _ => return,
    };
    let is_visible = object.securable().is_some_and(|kind| can_use(cx, object, kind));
    for (number, ty) in uses.into_iter().filter(|_| is_visible) {
        if let Some(element) = cx.type_info(ty).ok().map(|info| info.element).filter(|element| *element != 0) {
            row!(rows,
                object_catalog: cx.session.database_name(), object_schema: cx.catalog.schema_name(object.schema),
                object_name: &name, object_type: kind, collection_type_identifier: number.to_string(),
                dtd_identifier: format!("a{number}"),
            );
            TypeFacts(Type::of(element)).fill_name(cx, rows);
        }
    }
}

/// A name made unique by an oid, and shortened to leave room for it.
pub fn specific_name(name: &str, oid: u32) -> String {
    let suffix = format!("_{oid}");
    name[..name.floor_char_boundary(MAX_NAME_BYTES - suffix.len())].to_owned() + &suffix
}

fn domains(cx: &Context, object: &Object, rows: &mut Rows) {
    let Object::Type(ty) = object else { return };
    if let Some(domain) = ty.domain().filter(|_| can_use(cx, ty, Securable::Type)) {
        row!(rows,
            domain_catalog: cx.session.database_name(), domain_schema: cx.catalog.schema_name(ty.schema),
            domain_name: &ty.name,
            domain_default: domain.default.as_ref().map(|default| deparse::stored_expression(cx, default, None, false)),
            dtd_identifier: "1",
        );
        TypeFacts(domain.base).fill(cx, rows);
        fill_collation(cx, rows, domain.collation.as_ref());
    }
}

/// Starts a row that is about a routine.
pub fn routine_row(cx: &Context, routine: &Routine, rows: &mut Rows) {
    let (database, schema) = (cx.session.database_name(), cx.catalog.schema_name(routine.schema));
    row!(rows,
        specific_catalog: database, specific_schema: schema, specific_name: specific_name(&routine.name, routine.oid),
        routine_catalog: database, routine_schema: schema, routine_name: &routine.name,
    );
}

fn usable_routine<'o>(cx: &Context, object: &'o Object) -> Option<&'o Routine> {
    if let Object::Routine(routine) = object {
        can_use(cx, routine, Securable::Routine).then_some(routine)
    } else {
        None
    }
}

fn routines(cx: &Context, object: &Object, rows: &mut Rows) {
    let Some(routine) = usable_routine(cx, object) else { return };
    routine_row(cx, routine, rows);
    fill!(rows,
        routine_type: object.noun().to_uppercase(),
        routine_body: if routine.language == Language::Sql { "SQL" } else { "EXTERNAL" },
        routine_definition: owns(cx, routine).then_some(&routine.source),
        external_language: routine.language.name().to_uppercase(), parameter_style: "GENERAL",
        is_deterministic: yes_or_no(routine.volatility == Volatility::Immutable), sql_data_access: "MODIFIES",
        schema_level_routine: "YES", max_dynamic_result_sets: 0,
        security_type: if routine.security_definer { "DEFINER" } else { "INVOKER" }, as_locator: "NO",
        is_udt_dependent: "NO",
    );
    if !routine.procedure {
        let result = TypeFacts(Type::of(routine.returns));
        let (database, schema, name) = result.identity(cx);
        fill!(rows,
            data_type: result.name(cx), type_udt_catalog: database, type_udt_schema: schema, type_udt_name: name,
            dtd_identifier: "0", is_null_call: yes_or_no(routine.strict),
        );
    }
}

fn parameters(cx: &Context, object: &Object, rows: &mut Rows) {
    let Some(routine) = usable_routine(cx, object) else { return };
    for (parameter, number) in routine.parameters.iter().zip(1..) {
        let mode = if !parameter.is_output() {
            "IN"
        } else if parameter.is_input() {
            "INOUT"
        } else {
            "OUT"
        };
        routine_row(cx, routine, rows);
        TypeFacts(Type::of(parameter.ty)).fill_name(cx, rows);
        fill!(rows,
            ordinal_position: number, parameter_mode: mode, is_result: "NO", as_locator: "NO",
            dtd_identifier: i32::to_string(&number),
            parameter_name: Some(&parameter.name).filter(|name| !name.is_empty()),
            parameter_default: deparse::parameter_default(cx, parameter).filter(|_| owns(cx, routine)),
        );
    }
}
