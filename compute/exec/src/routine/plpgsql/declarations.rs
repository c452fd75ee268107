//! Compiles a routine's outline: its parameters, its blocks, and the variables that they declare.

use tarn_sql::bind::{NameConflict, is_polymorphic};
use tarn_sql::catalog::Relation;
use tarn_types::{Env, Result, SqlState, Type, TypeCatalog, TypeKind, format_type, oid};

use super::parse::Parser;
use super::tree::{Block, BoundCursor, Handlers, Program, Query, Variable, VariableId};
use crate::Context;
use crate::lexer::{Kind, tokenize};
use crate::routine::leaving;
use crate::routine::signature::{Signature, composite_fields};

/// What a trigger's function has after `NEW` and `OLD`, in the order in which a run fills them.
const TRIGGER_VARIABLES: [(&str, tarn_types::Oid); 10] = [
    ("tg_name", oid::NAME),
    ("tg_when", oid::TEXT),
    ("tg_level", oid::TEXT),
    ("tg_op", oid::TEXT),
    ("tg_relid", oid::OID),
    ("tg_relname", oid::NAME),
    ("tg_table_name", oid::NAME),
    ("tg_table_schema", oid::NAME),
    ("tg_nargs", oid::INT4),
    ("tg_argv", oid::TEXT_ARRAY),
];

/// `table` is the one whose trigger it is compiled for.
pub(in crate::routine) fn compile(cx: &Context, signature: &Signature, table: Option<&Relation>) -> Result<Program> {
    let routine = &signature.routine;
    let name = if routine.name.is_empty() { "inline_code_block".to_owned() } else { signature.describe(cx) };
    let mut parser = Parser::new(cx, signature, tokenize(&routine.source)?);
    let outline = parser.outline(table).map_err(|error| {
        leaving(error).context(format_args!("compilation of PL/pgSQL function {name} near line {}", parser.peek().line))
    });
    let Outline { on_conflict, found, first_of_trigger, body } = outline?;
    let Parser { variables, names, may_commit, .. } = parser;
    Ok(Program { name, variables, names, on_conflict, found, first_of_trigger, may_commit, body })
}

struct Outline {
    on_conflict: NameConflict,
    found: VariableId,
    first_of_trigger: Option<VariableId>,
    body: Block,
}

impl Parser<'_> {
    fn outline(&mut self, table: Option<&Relation>) -> Result<Outline> {
        let signature = self.signature;
        self.names.open_block(&mut self.scope, Some(signature.routine.name.to_string()));
        for ((parameter, ty), number) in signature.parameters().zip(1..) {
            let id = self.add_variable(&format!("${number}"), ty)?;
            if !parameter.name.is_empty() {
                if self.names.is_in_innermost_block(self.scope, &parameter.name) {
                    bail!(INVALID_FUNCTION_DEFINITION, "parameter name \"{}\" used more than once", parameter.name);
                }
                self.names.add(&mut self.scope, &parameter.name, id);
                self.variables[id].name = parameter.name.to_string();
            }
        }
        if is_polymorphic(signature.routine.returns) {
            self.add_variable("$0", signature.result)?;
        }
        let first_of_trigger = (signature.result.oid == oid::TRIGGER).then_some(self.variables.len());
        if first_of_trigger.is_some() {
            if !signature.types.is_empty() {
                bail!(INVALID_FUNCTION_DEFINITION, "trigger functions cannot have declared arguments");
            }
            let row = table.map_or(oid::RECORD, |table| table.row_type);
            for (name, ty) in [("new", row), ("old", row)].into_iter().chain(TRIGGER_VARIABLES) {
                self.add_variable(name, Type::of(ty))?;
            }
        }
        let (found, on_conflict) = (self.add_variable("found", Type::of(oid::BOOL))?, self.options()?);
        let label = self.label()?;
        let body = self.block(label)?;
        self.eat(";");
        if self.peek().kind != Kind::End {
            return Err(self.unexpected());
        }
        Ok(Outline { on_conflict, found, first_of_trigger, body })
    }

    fn options(&mut self) -> Result<NameConflict> {
        let mut on_conflict = NameConflict::Error;
        while self.eat("#") {
            match (self.name()?.as_str(), self.name()?.as_str()) {
                ("variable_conflict", "error") => on_conflict = NameConflict::Error,
                ("variable_conflict", "use_variable") => on_conflict = NameConflict::Variable,
                ("variable_conflict", "use_column") => on_conflict = NameConflict::Column,
                // These only add detail to messages and to the server's log.
                ("print_strict_params", "on" | "off") | ("option", "dump") => {}
                (option, value) => bail!(SYNTAX_ERROR, "unrecognized option #{option} {value}"),
            }
        }
        Ok(on_conflict)
    }

    pub(super) fn add_variable(&mut self, name: &str, ty: Type) -> Result<VariableId> {
        let is_composite = ty.oid == oid::RECORD || composite_fields(self.cx, ty)?.is_some();
        self.names.add(&mut self.scope, name, self.variables.len());
        self.variables.push(Variable {
            name: name.to_owned(),
            ty,
            is_composite,
            is_constant: false,
            not_null: false,
            cursor: None,
        });
        Ok(self.variables.len() - 1)
    }

    pub(super) fn block(&mut self, name: Option<String>) -> Result<Block> {
        let (outer, label, mut declared) = (self.scope, self.enter(name, false), Vec::new());
        if self.eat("declare") {
            while !self.peek().is("begin") {
                if !self.eat("declare") {
                    declared.extend(self.declaration()?);
                }
            }
        }
        let line = self.peek().line;
        self.expect("begin")?;
        let body = self.statements()?;
        let handlers = self.eat("exception").then(|| self.handlers()).transpose()?;
        self.expect("end")?;
        self.leave(outer)?;
        Ok(Block { label, line, declared, body, handlers })
    }

    fn handlers(&mut self) -> Result<Handlers> {
        let (state, mut arms) = (self.add_variable("sqlstate", Type::of(oid::TEXT))?, Vec::new());
        self.add_variable("sqlerrm", Type::of(oid::TEXT))?;
        self.variables[state..].iter_mut().for_each(|variable| variable.is_constant = true);
        while arms.is_empty() || self.peek().is("when") {
            self.expect("when")?;
            let mut conditions = Vec::new();
            while conditions.is_empty() || self.eat("or") {
                conditions.push(if self.eat("others") { None } else { Some(self.condition()?.0) });
            }
            self.expect("then")?;
            arms.push((conditions, self.statements()?));
        }
        Ok(Handlers { state, arms })
    }

    /// A condition's name, or `SQLSTATE 'code'`.
    pub(super) fn condition(&mut self) -> Result<(SqlState, String)> {
        if self.eat("sqlstate") {
            let code = self.string()?;
            return Ok((SqlState::from_code(&code).ok_or_else(|| err!(SYNTAX_ERROR, "invalid SQLSTATE code"))?, code));
        }
        let name = self.name()?;
        Ok((condition_named(&name)?, name))
    }

    /// A variable and its initial value, or nothing for an alias.
    fn declaration(&mut self) -> Result<Option<(VariableId, Option<Query>)>> {
        let name = self.name()?;
        if self.names.is_in_innermost_block(self.scope, &name) {
            bail!(SYNTAX_ERROR, "duplicate declaration of \"{name}\"");
        }
        if self.eat("alias") {
            self.expect("for")?;
            let parts = self.dotted_name()?;
            let original = self.find(&parts).filter(|(_, used)| *used == parts.len());
            let (id, _) =
                original.ok_or_else(|| err!(UNDEFINED_OBJECT, "variable \"{}\" does not exist", parts.join(".")))?;
            self.names.add(&mut self.scope, &name, id);
            return self.expect(";").map(|()| None);
        }
        let scroll = self.scroll()?;
        if scroll.is_some() || self.peek().is("cursor") {
            return Ok(Some((self.cursor_declaration(&name, scroll)?, None)));
        }
        let (is_constant, ty) = (self.eat("constant"), self.data_type()?);
        if self.eat("collate") {
            self.dotted_name()?;
        }
        let not_null = self.eat("not") && self.expect("null").map(|()| true)?;
        let has_value = self.eat(":=") || self.eat("=") || self.eat("default");
        let value = has_value.then(|| self.expression(&[";"])).transpose()?;
        self.expect(";")?;
        if not_null && value.is_none() {
            bail!(
                NULL_VALUE_NOT_ALLOWED,
                "variable \"{name}\" must have a default value, since it's declared NOT NULL"
            );
        }
        if ty.oid != oid::RECORD && self.cx.type_info(ty.oid)?.kind == TypeKind::Pseudo {
            bail!(FEATURE_NOT_SUPPORTED, "variable \"{name}\" has pseudo-type {}", format_type(ty, self.cx));
        }
        let id = self.add_variable(&name, ty)?;
        (self.variables[id].is_constant, self.variables[id].not_null) = (is_constant, not_null);
        Ok(Some((id, value)))
    }

    pub(super) fn scroll(&mut self) -> Result<Option<bool>> {
        if self.eat("no") {
            self.expect("scroll").map(|()| Some(false))
        } else {
            Ok(self.eat("scroll").then_some(true))
        }
    }

    fn cursor_declaration(&mut self, name: &str, scroll: Option<bool>) -> Result<VariableId> {
        self.expect("cursor")?;
        let (outer, mut arguments) = (self.scope, Vec::new());
        self.names.open_block(&mut self.scope, Some(name.to_owned()));
        if self.eat("(") {
            while arguments.is_empty() || self.eat(",") {
                let (argument, ty) = (self.name()?, self.data_type()?);
                arguments.push(self.add_variable(&argument, ty)?);
            }
            self.expect(")")?;
        }
        if !self.eat("is") {
            self.expect("for")?;
        }
        let query = self.query(&[";"])?;
        self.expect(";")?;
        self.scope = outer;
        let id = self.add_variable(name, Type::of(oid::REFCURSOR))?;
        self.variables[id].cursor = Some(BoundCursor { arguments, query, scroll });
        Ok(id)
    }

    fn data_type(&mut self) -> Result<Type> {
        let start = self.position;
        let parts = self.dotted_name()?;
        if !self.eat("%") {
            self.position = start;
            let written = self.text_until(&[";", ",", ")", ":=", "=", "default", "not", "collate"])?;
            return self.cx.parse_type(written);
        }
        let ty = if self.eat("rowtype") {
            Type::of(self.relation(&parts)?.row_type)
        } else {
            self.expect("type").and_then(|()| self.type_of(&parts))?
        };
        let mut is_array = self.eat("array");
        while self.eat("[") {
            self.position += usize::from(self.peek().kind == Kind::Number);
            is_array = self.expect("]").map(|()| true)?;
        }
        if !is_array || self.cx.element_type(ty.oid).is_some() {
            return Ok(ty);
        }
        let array = self.cx.array_type(ty.oid).map(|oid| Type { oid, ..ty });
        array.ok_or_else(|| {
            err!(UNDEFINED_OBJECT, "could not find array type for data type {}", format_type(ty, self.cx))
        })
    }

    /// The type of a variable, a field of one, or a column.
    fn type_of(&self, parts: &[String]) -> Result<Type> {
        let (last, qualifier) = parts.split_last().expect("a name has a part");
        let fields = match self.find(parts) {
            Some((id, used)) if used == parts.len() => return Ok(self.variables[id].ty),
            Some((id, _)) => composite_fields(self.cx, self.variables[id].ty)?.unwrap_or_default(),
            None if qualifier.is_empty() => bail!(UNDEFINED_OBJECT, "variable \"{last}\" does not exist"),
            None => self.relation(qualifier)?.fields(),
        };
        let field = fields.iter().find(|field| field.name == *last).map(|field| field.ty);
        field.ok_or_else(|| {
            err!(UNDEFINED_COLUMN, "column \"{last}\" of relation \"{}\" does not exist", qualifier.join("."))
        })
    }

    fn relation(&self, parts: &[String]) -> Result<&Relation> {
        let quoted: Vec<_> = parts.iter().map(|part| tarn_types::quote_identifier(part)).collect();
        Ok(self.cx.catalog.relation(self.cx.object_oid(oid::REGCLASS, &quoted.join("."))?)?)
    }
}

pub(super) fn condition_named(name: &str) -> Result<SqlState> {
    SqlState::from_condition(name).ok_or_else(|| err!(UNDEFINED_OBJECT, "unrecognized exception condition \"{name}\""))
}
