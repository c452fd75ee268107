//! The functions that print and describe what is in the catalog, such as `pg_get_indexdef` and `format_type`.

use tarn_sql::builtin::registry;
use tarn_sql::catalog::*;
use tarn_sql::deparse;
use tarn_sql::expr::{Call, Expr};
use tarn_types::{Oid, Result, Type, TypeCatalog, Value, oid, sqlstate};

use super::{Hosts, object_oid, parse_type};
use crate::access;
use crate::context::Context;
use crate::system::{self, Tree, TypeFacts, UNSTORED};

pub fn declare(hosts: &mut Hosts) {
    type Body = fn(&Context, &Call, &[Value]) -> Result<Value>;
    let with_pretty: [(&str, Body); 5] = [
        ("pg_get_expr(pg_node_tree, oid", |cx, _, args| Ok(expression(cx, args[0].as_str(), flag(args, 2)).into())),
        ("pg_get_constraintdef(oid", |cx, _, args| Ok(constraint(cx, args[0].as_oid(), flag(args, 1)).into())),
        ("pg_get_triggerdef(oid", |cx, _, args| Ok(trigger(cx, args[0].as_oid(), flag(args, 1)).into())),
        ("pg_get_viewdef(oid", |cx, _, args| Ok(view(cx, args[0].as_oid(), flag(args, 1)).into())),
        ("pg_get_viewdef(text", |cx, _, args| {
            Ok(view(cx, object_oid(cx, oid::REGCLASS, args[0].as_str())?, flag(args, 1)).into())
        }),
    ];
    for (head, body) in with_pretty {
        hosts.scalar(&format!("{head}) -> text"), body);
        hosts.scalar(&format!("{head}, bool) -> text"), body);
    }
    hosts.scalar("pg_get_viewdef(oid, int4) -> text", |cx, _, args| Ok(view(cx, args[0].as_oid(), true).into()));
    hosts.scalar("pg_get_indexdef(oid) -> text", |cx, _, args| Ok(index(cx, args[0].as_oid(), 0, false).into()));
    hosts.scalar("pg_get_indexdef(oid, int4, bool) -> text", |cx, _, args| {
        Ok(index(cx, args[0].as_oid(), args[1].as_int(), flag(args, 2)).into())
    });
    hosts.scalar("pg_get_partkeydef(oid) -> text", |cx, _, args| {
        Ok(table(cx, args).and_then(|t| deparse::partition_key(cx, t)).into())
    });
    hosts.scalar("pg_get_partition_constraintdef(oid) -> text", |cx, _, args| {
        Ok(table(cx, args).and_then(|t| deparse::partition_constraint(cx, t)).into())
    });
    hosts.scalar("pg_get_ruledef(oid) -> text", |cx, _, args| Ok(rule(cx, args[0].as_oid(), false).into()));
    hosts.scalar("pg_get_ruledef(oid, bool) -> text", |cx, _, args| {
        Ok(rule(cx, args[0].as_oid(), flag(args, 1)).into())
    });
    // No oid is that of a statistics object.
    for name in ["pg_get_statisticsobjdef", "pg_get_statisticsobjdef_columns"] {
        hosts.scalar(&format!("{name}(oid) -> text"), |_, _, _| Ok(Value::Null));
    }
    hosts.scalar("pg_get_userbyid(oid) -> name", |cx, _, args| Ok(access::role_name(cx, args[0].as_oid()).into()));
    hosts.scalar("pg_get_serial_sequence(text, text) -> text", serial_sequence);
    hosts.scalar("pg_describe_object(oid, oid, int4) -> text", |cx, _, args| {
        let address = Address::column(args[1].as_oid(), args[2].as_int() as Attribute);
        Ok(system::describe(cx, address).filter(|_| system::class_of(cx, address.oid) == Some(args[0].as_oid())).into())
    });
    hosts.scalar("oidvectortypes(oidvector) -> text", |cx, _, args| {
        let names = args[0].as_array().elements.iter().map(|ty| deparse::type_name(cx, Type::of(ty.as_oid()), false));
        Ok(names.collect::<Vec<_>>().join(", ").into())
    });
    hosts.scalar("nameconcatoid(name, oid) -> name", |_, _, args| {
        Ok(system::specific_name(args[0].as_str(), args[1].as_oid()).into())
    });
    hosts.scalar("format_type(oid, int4) -> text", format_type).lax();
    declare_routines(hosts);
    declare_names(hosts);
    declare_standard(hosts);
}

fn declare_routines(hosts: &mut Hosts) {
    hosts.scalar("pg_get_functiondef(oid) -> text", |cx, _, args| match registry().by_oid(args[0].as_oid()) {
        Some(function) => bail!(WRONG_OBJECT_TYPE, "\"{}\" is built in, and has no definition in SQL", function.name),
        None => Ok(routine(cx, args, |routine| Some(deparse::routine(cx, routine)))),
    });
    hosts.scalar("pg_get_function_arguments(oid) -> text", |cx, _, args| {
        Ok(routine(cx, args, |r| Some(deparse::routine_arguments(cx, r, true))))
    });
    hosts.scalar("pg_get_function_identity_arguments(oid) -> text", |cx, _, args| {
        Ok(routine(cx, args, |routine| Some(deparse::routine_arguments(cx, routine, false))))
    });
    hosts.scalar("pg_get_function_result(oid) -> text", |cx, _, args| {
        Ok(routine(cx, args, |routine| deparse::routine_result(cx, routine)))
    });
    hosts.scalar("pg_get_function_sqlbody(oid) -> text", |cx, _, args| {
        Ok(routine(cx, args, |routine| deparse::routine_body(cx, routine)))
    });
    hosts.scalar("pg_get_function_arg_default(oid, int4) -> text", |cx, _, args| {
        let position = usize::try_from(args[1].as_int() - 1).ok();
        Ok(routine(cx, args, |routine| deparse::parameter_default(cx, routine.parameters.get(position?)?)))
    });
}

fn declare_names(hosts: &mut Hosts) {
    for kind in ["class", "type", "proc", "procedure", "oper", "operator", "namespace", "role", "collation"] {
        hosts.scalar(&format!("to_reg{kind}(text) -> reg{kind}"), |cx, call, args| {
            unless_missing(tarn_types::input(args[0].as_str(), call.ty, cx))
        });
    }
    hosts.scalar("to_regtypemod(text) -> int4", |cx, _, args| {
        unless_missing(parse_type(cx, args[0].as_str()).map(|ty| ty.typmod.into()))
    });
    hosts.scalar("pg_table_is_visible(oid) -> bool", |cx, _, args| {
        Ok(deparse::is_class_visible(cx, args[0].as_oid()).into())
    });
    hosts.scalar("pg_type_is_visible(oid) -> bool", |cx, _, args| {
        Ok(deparse::is_type_visible(cx, args[0].as_oid()).into())
    });
    for kind in ["function", "operator"] {
        hosts.scalar(&format!("pg_{kind}_is_visible(oid) -> bool"), |cx, _, args| {
            let oid = args[0].as_oid();
            Ok(deparse::is_function_visible(cx, oid).or(system::support_function_name(oid).map(|_| true)).into())
        });
    }
    // Objects of these kinds can be only in `pg_catalog`, which every search path has.
    for kind in [
        "collation",
        "opclass",
        "opfamily",
        "conversion",
        "statistics_obj",
        "ts_config",
        "ts_dict",
        "ts_parser",
        "ts_template",
    ] {
        hosts.scalar(&format!("pg_{kind}_is_visible(oid) -> bool"), |_, _, _| Ok(true.into()));
    }
    hosts.scalar("pg_my_temp_schema() -> oid", |cx, _, _| {
        Ok(cx.catalog.schema(TEMP_SCHEMA).map_or(0, |schema| schema.oid).into())
    });
    // No session sees another's temporary schema.
    hosts.scalar("pg_is_other_temp_schema(oid) -> bool", |_, _, _| Ok(false.into()));
}

/// The helpers of `information_schema`, which drivers call in their own queries.
fn declare_standard(hosts: &mut Hosts) {
    fn facts(args: &[Value]) -> TypeFacts {
        TypeFacts(Type { oid: args[0].as_oid(), typmod: args[1].as_int() as i32 })
    }
    type Body = fn(&Context, &Call, &[Value]) -> Result<Value>;
    let measures: [(&str, Body); 6] = [
        ("char_max_length", |_, _, args| Ok(facts(args).maximum_length().into())),
        ("char_octet_length", |_, _, args| Ok(facts(args).octet_length().into())),
        ("numeric_precision", |_, _, args| Ok(facts(args).precision().into())),
        ("numeric_precision_radix", |_, _, args| Ok(facts(args).radix().into())),
        ("numeric_scale", |_, _, args| Ok(facts(args).scale().into())),
        ("datetime_precision", |_, _, args| Ok(facts(args).time_precision().into())),
    ];
    for (name, body) in measures {
        hosts.scalar(&format!("_pg_{name}(oid, int4) -> int4"), body).in_extension(STANDARD_HELPERS);
    }
    // These two take a row of `pg_attribute` and one of `pg_type`, and look through a domain.
    fn through_domain(args: &[Value], of_column: &str, of_domain: &str) -> Result<Value> {
        let field = |row: &Value, name: &str| {
            let row = row.as_record();
            let position = row.fields.iter().position(|field| field.name == name);
            position
                .map(|position| row.values[position].clone())
                .filter(|value| matches!(value, Value::Int(_)))
                .ok_or_else(|| err!(UNDEFINED_COLUMN, "record has no field \"{name}\""))
        };
        if field(&args[1], "typtype")? == Value::Int(b'd'.into()) {
            field(&args[1], of_domain)
        } else {
            field(&args[0], of_column)
        }
    }
    let true_type = hosts
        .scalar("_pg_truetypid(record, record) -> oid", |_, _, args| through_domain(args, "atttypid", "typbasetype"));
    true_type.in_extension(STANDARD_HELPERS);
    let true_modifier = hosts
        .scalar("_pg_truetypmod(record, record) -> int4", |_, _, args| through_domain(args, "atttypmod", "typtypmod"));
    true_modifier.in_extension(STANDARD_HELPERS);
    let expand = hosts.set("_pg_expandarray(anyarray) -> setof (x anyelement, n int4)", |cx, call, args| {
        let element = Type::of(cx.element_type(call.arg_types[0].oid).unwrap_or(oid::TEXT));
        let fields = tarn_types::Field::list([("x", element), ("n", Type::of(oid::INT4))]);
        let row = |(value, number): (&Value, i32)| {
            Value::record(oid::RECORD, fields.clone(), vec![value.clone(), number.into()])
        };
        Ok(args[0].as_array().elements.iter().zip(1..).map(row).collect())
    });
    expand.in_extension(STANDARD_HELPERS);
}

fn flag(args: &[Value], position: usize) -> bool {
    args.get(position).is_some_and(Value::is_true)
}

fn unless_missing(result: Result<Value>) -> Result<Value> {
    use sqlstate::*;
    let missing =
        [UNDEFINED_TABLE, UNDEFINED_OBJECT, UNDEFINED_FUNCTION, AMBIGUOUS_FUNCTION, INVALID_SCHEMA_NAME, INVALID_NAME];
    result.or_else(|error| if missing.contains(&error.state) { Ok(Value::Null) } else { Err(error) })
}

fn table<'c>(cx: &'c Context, args: &[Value]) -> Option<&'c Relation> {
    cx.catalog.find_relation(args[0].as_oid()).map(|table| &**table)
}

fn routine(cx: &Context, args: &[Value], print: impl FnOnce(&Routine) -> Option<String>) -> Value {
    match cx.catalog.find_routine(args[0].as_oid()) {
        Some(routine) => print(routine).into(),
        None => registry()
            .by_oid(args[0].as_oid())
            .and_then(|function| print(&system::as_routine(function, PG_CATALOG)))
            .into(),
    }
}

fn expression(cx: &Context, tree: &str, pretty: bool) -> Option<String> {
    let (kind, oid) = Tree::parse(tree)?;
    let computed = |key: &&Expr| !matches!(key, Expr::Attribute(1.., _));
    let (subject, exprs): (Option<&Relation>, Vec<&Expr>) = match (cx.catalog.part(oid)?, kind) {
        (Part::Default(table, column), _) => (Some(table), vec![&column.default.as_ref()?.expr]),
        (Part::Constraint(table, Constraint { kind: ConstraintKind::Check(check), .. }), _) => {
            (Some(table), vec![check])
        }
        (Part::DomainConstraint(_, constraint), _) => (None, vec![constraint.check.as_ref()?]),
        (Part::Index(table, index), Tree::Keys) => {
            (Some(table), index.keys.iter().map(|key| &key.expr).filter(computed).collect())
        }
        (Part::Index(table, index), _) => (Some(table), vec![index.predicate.as_ref()?]),
        (Part::Policy(table, policy), Tree::Filter) => (Some(table), vec![&policy.using.as_ref()?.tree]),
        (Part::Policy(table, policy), _) => (Some(table), vec![&policy.check.as_ref()?.tree]),
        (Part::Trigger(table, trigger), _) => return deparse::trigger_condition(cx, table, trigger, pretty),
        (Part::Whole(Object::Relation(table)), Tree::Bound) => return deparse::partition_bound(cx, table),
        (Part::Whole(Object::Relation(table)), _) => {
            (Some(table), table.partition_key.as_ref()?.keys.iter().filter(computed).collect())
        }
        (Part::Whole(Object::Type(ty)), _) => (None, vec![ty.domain()?.default.as_ref()?]),
        (Part::Whole(Object::Routine(routine)), Tree::Defaults) => {
            (None, routine.parameters.iter().filter_map(|p| p.default.as_ref()).collect())
        }
        _ => return None,
    };
    Some(
        exprs
            .into_iter()
            .map(|expr| deparse::stored_expression(cx, expr, subject, pretty))
            .collect::<Vec<_>>()
            .join(", "),
    )
}

fn constraint(cx: &Context, oid: Oid, pretty: bool) -> Option<String> {
    match cx.catalog.part(oid & !UNSTORED)? {
        Part::Constraint(table, constraint) => Some(deparse::constraint(cx, table, constraint, pretty)),
        Part::DomainConstraint(_, constraint) => Some(deparse::domain_constraint(cx, constraint, pretty)),
        Part::Trigger(_, Trigger { constraint: Some(timing), .. }) if oid & UNSTORED != 0 => {
            let deferred = if timing.initially_deferred { " INITIALLY DEFERRED" } else { "" };
            Some(format!("TRIGGER{}{deferred}", if timing.deferrable { " DEFERRABLE" } else { "" }))
        }
        _ => None,
    }
}

fn trigger(cx: &Context, oid: Oid, pretty: bool) -> Option<String> {
    if let Part::Trigger(table, trigger) = cx.catalog.part(oid)? {
        Some(deparse::trigger(cx, table, trigger, pretty))
    } else {
        None
    }
}

fn view(cx: &Context, oid: Oid, pretty: bool) -> Option<String> {
    deparse::view(cx, cx.catalog.find_relation(oid)?, pretty)
}

fn rule(cx: &Context, oid: Oid, pretty: bool) -> Option<String> {
    let Part::Rule(relation) = cx.catalog.part(oid)? else { return None };
    let name = deparse::class_name(cx, relation.oid)
        .filter(|_| pretty)
        .unwrap_or_else(|| deparse::qualified_name(cx, relation.schema, &relation.name));
    Some(format!(
        "CREATE RULE \"_RETURN\" AS\n    ON SELECT TO {name} DO INSTEAD {}",
        deparse::view(cx, relation, pretty)?
    ))
}

/// The whole definition, or with a `column` from 1 only what that holds.
fn index(cx: &Context, oid: Oid, column: i64, pretty: bool) -> Option<String> {
    let (table, index) = cx.catalog.find_index(oid)?;
    if column == 0 {
        return Some(deparse::index(cx, table, index, pretty));
    }
    let mut columns = index
        .keys
        .iter()
        .map(|key| key.expr.clone())
        .chain(index.include.iter().map(|included| table.column(*included).expr()));
    Some(columns.nth((column - 1) as usize).map(|expr| deparse::key(cx, table, &expr, pretty)).unwrap_or_default())
}

fn format_type(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let typmod = args[1].non_null().map(|typmod| typmod.as_int() as i32);
    Ok(Value::from(args[0].non_null().map(|oid| match oid.as_oid() {
        0 => "-".to_owned(),
        oid => deparse::type_name(cx, Type { oid, typmod: typmod.unwrap_or(-1) }, typmod.is_some()),
    })))
}

fn serial_sequence(cx: &Context, _: &Call, args: &[Value]) -> Result<Value> {
    let (table, name) = (cx.catalog.relation(object_oid(cx, oid::REGCLASS, args[0].as_str())?)?, args[1].as_str());
    let Some(column) = table.column_named(name) else {
        bail!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", table.name);
    };
    let mut dependents = cx.catalog.dependents(table.oid).filter_map(Object::as_relation);
    let sequence = dependents
        .find(|other| other.sequence.is_some_and(|sequence| sequence.owned_by == Some((table.oid, column.attribute))));
    Ok(sequence.map(|sequence| deparse::qualified_name(cx, sequence.schema, &sequence.name)).into())
}
