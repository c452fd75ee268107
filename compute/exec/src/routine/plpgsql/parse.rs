//! The parser's state, and the statements that decide, return and raise.

use tarn_sql::ast::{NodeEnum, NodeExt, Val};
use tarn_types::{Error, Result, Type, oid};

use super::names::{Names, Scope};
use super::tree::{Action, Diagnostic, LabelId, Query, Raise, Statement, Variable, VariableId};
use crate::context::{Context, check, check_stack};
use crate::lexer::{Kind, Token};
use crate::routine::signature::Signature;
use crate::session::Severity;

const RAISE_OPTIONS: [&str; 9] =
    ["errcode", "message", "detail", "hint", "column", "constraint", "datatype", "table", "schema"];
const ERROR_FIELDS: [&str; 10] = [
    "returned_sqlstate",
    "message_text",
    "pg_exception_detail",
    "pg_exception_hint",
    "pg_exception_context",
    "column_name",
    "constraint_name",
    "pg_datatype_name",
    "table_name",
    "schema_name",
];

pub(super) struct Parser<'a> {
    pub cx: &'a Context<'a>,
    pub signature: &'a Signature,
    pub tokens: Vec<Token>,
    pub position: usize,
    pub variables: Vec<Variable>,
    pub names: Names,
    pub scope: Scope,
    pub may_commit: bool,
    /// The blocks and loops around the present place, outermost first.
    pub enclosing: Vec<Label>,
    labels_made: usize,
}

pub(super) struct Label {
    pub id: LabelId,
    pub name: Option<String>,
    pub is_loop: bool,
}

impl<'a> Parser<'a> {
    pub fn new(cx: &'a Context<'a>, signature: &'a Signature, tokens: Vec<Token>) -> Self {
        let (variables, names, enclosing) = Default::default();
        Self {
            cx,
            signature,
            tokens,
            position: 0,
            variables,
            names,
            scope: None,
            may_commit: false,
            enclosing,
            labels_made: 0,
        }
    }

    pub fn peek(&self) -> &Token {
        self.ahead(0)
    }

    pub fn ahead(&self, distance: usize) -> &Token {
        &self.tokens[(self.position + distance).min(self.tokens.len() - 1)]
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let is_there = self.peek().is(text);
        self.position += usize::from(is_there);
        is_there
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn unexpected(&self) -> Error {
        match self.peek() {
            token if token.kind == Kind::End => err!(SYNTAX_ERROR, "syntax error at end of input"),
            token => {
                err!(SYNTAX_ERROR, "syntax error at or near \"{}\"", &self.signature.routine.source[token.span.clone()])
            }
        }
    }

    pub fn name(&mut self) -> Result<String> {
        let name = self.peek().is_name().then(|| self.peek().text.clone()).ok_or_else(|| self.unexpected())?;
        self.position += 1;
        Ok(name)
    }

    pub fn dotted_name(&mut self) -> Result<Vec<String>> {
        let mut parts = vec![self.name()?];
        while self.eat(".") {
            parts.push(self.name()?);
        }
        Ok(parts)
    }

    /// A string constant, with its continuations, as SQL reads it.
    pub fn string(&mut self) -> Result<String> {
        let start = self.position;
        while self.peek().kind == Kind::String {
            self.position += 1;
        }
        let literal = (self.position > start).then(|| self.expression_from(self.text_from(start))).transpose()?;
        let value = literal.as_ref().and_then(|literal| match &*literal.node {
            NodeEnum::SelectStmt(select) => nodes!(ResTarget, select.target_list).next()?.val.get(),
            _ => None,
        });
        match value {
            Some(NodeEnum::AConst(tarn_sql::ast::AConst { val: Some(Val::Sval(text)), .. })) => Ok(text.sval.clone()),
            _ => Err(self.unexpected()),
        }
    }

    pub fn find(&self, parts: &[String]) -> Option<(VariableId, usize)> {
        self.names.find(self.scope, &parts.iter().map(String::as_str).collect::<Vec<_>>(), &self.variables)
    }

    pub fn label(&mut self) -> Result<Option<String>> {
        self.eat("<<").then(|| self.name().and_then(|name| self.expect(">>").map(|()| name))).transpose()
    }

    /// Starts a block or a loop, which has variables of its own.
    pub fn enter(&mut self, name: Option<String>, is_loop: bool) -> LabelId {
        self.labels_made += 1;
        self.names.open_block(&mut self.scope, name.clone());
        self.enclosing.push(Label { id: self.labels_made, name, is_loop });
        self.labels_made
    }

    /// Ends it, after its `END`, where its label may be repeated.
    pub fn leave(&mut self, outer: Scope) -> Result<()> {
        let own = self.enclosing.pop().and_then(|label| label.name);
        self.scope = outer;
        match self.peek().is_name().then(|| self.name()).transpose()? {
            Some(repeated) if own.as_ref() != Some(&repeated) => {
                bail!(SYNTAX_ERROR, "end label \"{repeated}\" differs from the block's label")
            }
            _ => Ok(()),
        }
    }

    pub fn statements(&mut self) -> Result<Vec<Statement>> {
        check_stack()?;
        let mut statements = Vec::new();
        while !["end", "else", "elsif", "elseif", "when", "exception"].iter().any(|word| self.peek().is(word)) {
            check()?;
            let line = self.peek().line;
            let (keyword, action) = self.statement()?;
            self.expect(";")?;
            statements.push(Statement { line, keyword, action: Box::new(action) });
        }
        Ok(statements)
    }

    fn statement(&mut self) -> Result<(&'static str, Action)> {
        let label = self.label()?;
        let word = if self.peek().kind == Kind::Word { self.peek().text.clone() } else { String::new() };
        match word.as_str() {
            "declare" | "begin" => return Ok(("statement block", Action::Block(self.block(label)?))),
            "loop" | "while" | "for" | "foreach" => return self.repetition(label),
            _ if label.is_some() => return Err(self.unexpected()),
            _ if self.peek().is_name() && [":=", "=", "[", "."].iter().any(|symbol| self.ahead(1).is(symbol)) => {
                let target = self.target()?;
                if !self.eat(":=") {
                    self.expect("=")?;
                }
                return Ok(("assignment", Action::Assign(target, self.expression(&[";"])?)));
            }
            _ => self.position += 1,
        }
        Ok(match word.as_str() {
            "null" => ("NULL", Action::Nothing),
            "if" => ("IF", self.conditional()?),
            "case" => ("CASE", self.case()?),
            "exit" => ("EXIT", self.leaving(false)?),
            "continue" => ("CONTINUE", self.leaving(true)?),
            "return" => self.returning()?,
            "raise" => ("RAISE", Action::Raise(self.raise()?)),
            "assert" => {
                let condition = self.expression(&[",", ";"])?;
                ("ASSERT", Action::Assert { condition, message: self.expression_after(",", &[";"])? })
            }
            "get" => ("GET DIAGNOSTICS", self.diagnostics()?),
            "perform" => ("PERFORM", Action::Perform(self.perform()?)),
            "execute" => ("EXECUTE", self.execute()?),
            "open" => ("OPEN", self.open()?),
            "fetch" => ("FETCH", self.fetch(true)?),
            "move" => ("MOVE", self.fetch(false)?),
            "close" => ("CLOSE", Action::Close(self.cursor()?)),
            "commit" | "rollback" => {
                let chains = self.eat("and") && (!self.eat("no") & self.expect("chain").map(|()| true)?);
                self.may_commit = true;
                (
                    if word == "commit" { "COMMIT" } else { "ROLLBACK" },
                    Action::EndTransaction { commits: word == "commit", chains },
                )
            }
            _ => {
                self.position -= 1;
                self.may_commit |= word == "call" || word == "do";
                ("SQL statement", self.sql_statement()?)
            }
        })
    }

    fn conditional(&mut self) -> Result<Action> {
        let mut arms = Vec::new();
        while arms.is_empty() || self.eat("elsif") || self.eat("elseif") {
            let condition = self.expression(&["then"])?;
            self.expect("then")?;
            arms.push((condition, self.statements()?));
        }
        let otherwise = if self.eat("else") { self.statements()? } else { Vec::new() };
        self.expect("end").and_then(|()| self.expect("if"))?;
        Ok(Action::Branch { operand: None, arms, otherwise: Some(otherwise) })
    }

    fn case(&mut self) -> Result<Action> {
        let (outer, mut arms, mut operand) = (self.scope, Vec::new(), None);
        if !self.peek().is("when") {
            let value = self.expression(&["when"])?;
            operand = Some((self.add_variable("case operand", Type::of(oid::RECORD))?, value));
        }
        while arms.is_empty() || self.peek().is("when") {
            self.expect("when")?;
            let written = self.text_until(&["then"])?;
            let condition = match operand {
                Some(_) => self.expression_from(&format!("\"case operand\".value IN ({written})"))?,
                None => self.expression_from(written)?,
            };
            self.expect("then")?;
            arms.push((condition, self.statements()?));
        }
        let otherwise = self.eat("else").then(|| self.statements()).transpose()?;
        self.expect("end").and_then(|()| self.expect("case"))?;
        self.scope = outer;
        Ok(Action::Branch { operand, arms, otherwise })
    }

    fn returning(&mut self) -> Result<(&'static str, Action)> {
        let routine = &self.signature.routine;
        let (returns_set, has_outputs) = (routine.returns_set, !routine.outputs().is_empty());
        let form = ["next", "query"].into_iter().find(|word| self.peek().is(word));
        self.position += usize::from(form.is_some());
        if let Some(form) = form.filter(|_| !returns_set) {
            bail!(DATATYPE_MISMATCH, "cannot use RETURN {} in a non-SETOF function", form.to_uppercase());
        }
        if form == Some("query") {
            return Ok(("RETURN QUERY", Action::ReturnQuery(self.source(&[";"])?)));
        }
        let obstacle = match form {
            None if returns_set => Some("function returning set"),
            None if routine.returns == oid::VOID => Some("function returning void"),
            _ => has_outputs.then_some("function with OUT parameters"),
        };
        let value = match obstacle {
            None => Some(self.expression(&[";"])?),
            Some(_) if self.peek().is(";") => None,
            Some(_) if routine.procedure => bail!(SYNTAX_ERROR, "RETURN cannot have a parameter in a procedure"),
            Some(kind) => bail!(DATATYPE_MISMATCH, "RETURN cannot have a parameter in {kind}"),
        };
        Ok(if form.is_some() { ("RETURN NEXT", Action::ReturnNext(value)) } else { ("RETURN", Action::Return(value)) })
    }

    fn raise(&mut self) -> Result<Raise> {
        use Severity::*;
        let levels = [
            ("debug", Debug),
            ("log", Log),
            ("info", Info),
            ("notice", Notice),
            ("warning", Warning),
            ("exception", Error),
        ];
        let level = levels.into_iter().find(|(word, _)| self.eat(word)).map(|(_, severity)| severity);
        let mut raise = Raise {
            severity: level.unwrap_or(Error),
            condition: None,
            format: Vec::new(),
            arguments: Vec::new(),
            options: Vec::new(),
        };
        if self.peek().kind == Kind::String {
            raise.format = split_format(&self.string()?);
            while let Some(argument) = self.expression_after(",", &[",", ";", "using"])? {
                raise.arguments.push(argument);
            }
            if raise.arguments.len() + 1 != raise.format.len() {
                let amount = if raise.arguments.len() < raise.format.len() { "few" } else { "many" };
                bail!(SYNTAX_ERROR, "too {amount} parameters specified for RAISE");
            }
        } else if !self.peek().is("using") && (level.is_some() || !self.peek().is(";")) {
            raise.condition = Some(self.condition()?);
        }
        while self.eat(if raise.options.is_empty() { "using" } else { "," }) {
            let option = RAISE_OPTIONS.into_iter().find(|option| self.eat(option)).ok_or_else(|| self.unexpected())?;
            if !self.eat(":=") {
                self.expect("=")?;
            }
            raise.options.push((option, self.expression(&[",", ";"])?));
        }
        Ok(raise)
    }

    fn diagnostics(&mut self) -> Result<Action> {
        let (is_stacked, mut items) = (!self.eat("current") && self.eat("stacked"), Vec::new());
        self.expect("diagnostics")?;
        while items.is_empty() || self.eat(",") {
            let target = self.target()?;
            if let Some(variable) =
                Some(&self.variables[target.variable]).filter(|row| row.is_composite && target.steps.is_empty())
            {
                bail!(SYNTAX_ERROR, "\"{}\" is not a scalar variable", variable.name);
            }
            if !self.eat(":=") {
                self.expect("=")?;
            }
            let name = self.name()?;
            let item = match name.as_str() {
                "pg_context" => Some(Diagnostic::Context),
                "row_count" if !is_stacked => Some(Diagnostic::RowCount),
                "pg_routine_oid" if !is_stacked => Some(Diagnostic::RoutineOid),
                _ => ERROR_FIELDS.into_iter().find(|field| is_stacked && *field == name).map(Diagnostic::OfError),
            };
            let area = if is_stacked { "STACKED" } else { "CURRENT" };
            items.push((target, item.ok_or_else(|| err!(SYNTAX_ERROR, "GET {area} DIAGNOSTICS has no item {name}"))?));
        }
        Ok(Action::Diagnostics { is_stacked, items })
    }

    pub fn expression_after(&mut self, opener: &str, ends: &[&str]) -> Result<Option<Query>> {
        self.eat(opener).then(|| self.expression(ends)).transpose()
    }
}

/// The pieces between each `%`, in which `%%` has become one.
fn split_format(format: &str) -> Vec<String> {
    let (mut pieces, mut letters) = (vec![String::new()], format.chars().peekable());
    while let Some(letter) = letters.next() {
        match letter == '%' && letters.next_if_eq(&'%').is_none() {
            true => pieces.push(String::new()),
            false => pieces.last_mut().expect("there is always a piece").push(letter),
        }
    }
    pieces
}
