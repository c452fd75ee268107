//! Prints the signatures and definitions of functions and procedures.

use tarn_types::{Oid, Type, quote_identifier};

use super::{Printer, qualified_name, string_literal, type_name};
use crate::Environment;
use crate::catalog::{Language, Parameter, ParameterMode, Routine, Volatility};
use crate::expr::Expr;

/// The settings whose value is a list of names, each of which SET takes as a literal of its own.
const LIST_SETTINGS: [&str; 2] = ["search_path", "temp_tablespaces"];

fn name_and_type(env: &dyn Environment, name: &str, ty: Oid) -> String {
    let ty = type_name(env, Type::of(ty), false);
    if name.is_empty() { ty } else { format!("{} {ty}", quote_identifier(name)) }
}

pub fn parameter_default(env: &dyn Environment, parameter: &Parameter) -> Option<String> {
    let mut printer = Printer { multiline: false, ..Printer::new(env, false) };
    printer.outermost(parameter.default.as_ref()?);
    Some(printer.out)
}

pub fn routine_arguments(env: &dyn Environment, routine: &Routine, with_defaults: bool) -> String {
    let print = |parameter: &Parameter| {
        let mode = match parameter.mode {
            ParameterMode::In if routine.procedure => "IN ",
            ParameterMode::In => "",
            ParameterMode::Out => "OUT ",
            ParameterMode::InOut => "INOUT ",
            ParameterMode::Variadic => "VARIADIC ",
            ParameterMode::Table => return None,
        };
        let default =
            parameter_default(env, parameter).filter(|_| with_defaults).map(|default| format!(" DEFAULT {default}"));
        Some(format!("{mode}{}{}", name_and_type(env, &parameter.name, parameter.ty), default.unwrap_or_default()))
    };
    routine.parameters.iter().filter_map(print).collect::<Vec<_>>().join(", ")
}

/// `None` for a procedure.
pub fn routine_result(env: &dyn Environment, routine: &Routine) -> Option<String> {
    let columns = routine.parameters.iter().filter(|parameter| parameter.mode == ParameterMode::Table);
    let columns: Vec<String> = columns.map(|column| name_and_type(env, &column.name, column.ty)).collect();
    (!routine.procedure).then(|| match columns.is_empty() {
        true => {
            format!("{}{}", if routine.returns_set { "SETOF " } else { "" }, name_and_type(env, "", routine.returns))
        }
        false => format!("TABLE({})", columns.join(", ")),
    })
}

/// A body in the standard's syntax.
pub fn routine_body(env: &dyn Environment, routine: &Routine) -> Option<String> {
    let body = routine.bound_body.as_ref()?;
    let names = |prefix: &str| {
        let name = |(parameter, number): (&Parameter, usize)| match parameter.name.as_str() {
            "" => format!("${number}"),
            name => format!("{prefix}{}", quote_identifier(name)),
        };
        routine.inputs().zip(1..).map(name).collect()
    };
    let qualified: Vec<String> = names(&format!("{}.", quote_identifier(&routine.name)));
    if !body.atomic {
        let value = &body.statements.first()?.tree.select()?.targets.first()?.expr;
        let has_query = value.contains(&mut |expr| matches!(expr, Expr::Subquery(_)));
        let mut printer = Printer {
            parameters: if has_query { qualified } else { names("") },
            multiline: false,
            depth: 1,
            ..Printer::new(env, false)
        };
        printer.outermost(value);
        return Some(format!("RETURN {}", printer.out));
    }
    let mut text = "BEGIN ATOMIC\n".to_owned();
    for statement in &body.statements {
        let reads_nothing = statement
            .tree
            .select()
            .is_some_and(|select| select.from.is_empty() && statement.slots as usize == select.targets.len());
        let parameters = if reads_nothing { names("") } else { qualified.clone() };
        let mut printer = Printer { parameters, indent: 1, depth: 1, ..Printer::new(env, false) };
        printer.query(&statement.tree, None, false);
        text += &format!("{};\n", printer.out);
    }
    Some(text + "END")
}

impl Language {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sql => "sql",
            Self::Plpgsql => "plpgsql",
        }
    }
}

pub fn routine(env: &dyn Environment, routine: &Routine) -> String {
    let kind = if routine.procedure { "procedure" } else { "function" };
    let name = qualified_name(env, routine.schema, &routine.name);
    let mut lines =
        vec![format!("CREATE OR REPLACE {} {name}({})", kind.to_uppercase(), routine_arguments(env, routine, true))];
    lines.extend(routine_result(env, routine).map(|result| format!(" RETURNS {result}")));
    lines.push(format!(" LANGUAGE {}", routine.language.name()));
    let flags = [
        (routine.volatility == Volatility::Immutable, " IMMUTABLE"),
        (routine.volatility == Volatility::Stable, " STABLE"),
        (routine.parallel == Some('s'), " PARALLEL SAFE"),
        (routine.parallel == Some('r'), " PARALLEL RESTRICTED"),
        (routine.strict, " STRICT"),
        (routine.security_definer, " SECURITY DEFINER"),
        (routine.leakproof, " LEAKPROOF"),
    ];
    let mut attributes: String = flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
    attributes.extend(routine.cost.filter(|cost| *cost != 100.0).map(|cost| format!(" COST {cost}")));
    attributes.extend(routine.rows.filter(|rows| *rows != 1000.0).map(|rows| format!(" ROWS {rows}")));
    lines.extend(Some(attributes).filter(|attributes| !attributes.is_empty()));
    for (name, value) in &routine.settings {
        let unquoted = |item: &str| {
            item.strip_prefix('"').and_then(|item| item.strip_suffix('"')).unwrap_or(item).replace("\"\"", "\"")
        };
        let items = match LIST_SETTINGS.contains(&name.as_str()) {
            true => value.split(',').map(|item| string_literal(&unquoted(item.trim()))).collect::<Vec<_>>().join(", "),
            false => string_literal(value),
        };
        lines.push(format!(" SET {} TO {items}", quote_identifier(name)));
    }
    lines.push(routine_body(env, routine).unwrap_or_else(|| {
        let mut tag = format!("${kind}");
        while routine.source.contains(&tag) {
            tag.push('x');
        }
        format!("AS {tag}${}{tag}$", routine.source)
    }));
    lines.join("\n") + "\n"
}
