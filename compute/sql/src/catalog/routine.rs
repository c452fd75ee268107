//! Users' functions and procedures.

use std::sync::Arc;

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};
use tarn_types::{Field, Oid, Type};

use super::{Header, Options};
use crate::expr::{Callee, Expr};
use crate::query::{Query, Stored};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Routine {
    pub header: Header,
    pub procedure: bool,
    pub language: Language,
    pub parameters: Vec<Parameter>,
    pub returns: Oid,
    pub returns_set: bool,
    /// The body as the user quoted it. Empty if there is a `bound_body`.
    pub source: String,
    /// A body in the standard's syntax, in which the input parameters are `Expr::Param`.
    pub bound_body: Option<BoundBody>,
    pub volatility: Volatility,
    pub strict: bool,
    pub security_definer: bool,
    pub leakproof: bool,
    /// `s`, `r` or `u`, if given.
    pub parallel: Option<char>,
    pub cost: Option<f32>,
    pub rows: Option<f32>,
    /// Settings that hold while it runs.
    pub settings: Options,
    /// An aggregate has this in place of a body.
    pub aggregate: Option<UserAggregate>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserAggregate {
    /// The state's type, which may be polymorphic.
    pub state: Oid,
    pub initial: Option<String>,
    pub step: Callee,
    pub finish: Option<Callee>,
    /// `FINALFUNC_EXTRA`: a NULL for each input follows the state.
    pub finish_takes_inputs: bool,
}

impl super::Catalog {
    pub fn is_strict(&self, callee: Callee) -> bool {
        match callee {
            Callee::Builtin(function) => function.strict,
            Callee::Routine(oid) => self.find_routine(oid).is_some_and(|routine| routine.strict),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BoundBody {
    /// `BEGIN ATOMIC`, as opposed to `RETURN`.
    pub atomic: bool,
    pub statements: Vec<Stored<Query>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Language {
    #[default]
    Sql,
    Plpgsql,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Volatility {
    Immutable,
    Stable,
    #[default]
    Volatile,
}

impl From<tarn_types::Volatility> for Volatility {
    fn from(volatility: tarn_types::Volatility) -> Self {
        match volatility {
            tarn_types::Volatility::Immutable => Self::Immutable,
            tarn_types::Volatility::Stable => Self::Stable,
            tarn_types::Volatility::Volatile => Self::Volatile,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parameter {
    /// Empty if it has none.
    pub name: ArcStr,
    pub ty: Oid,
    pub mode: ParameterMode,
    pub default: Option<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ParameterMode {
    In,
    Out,
    InOut,
    Variadic,
    Table,
}

impl Parameter {
    pub fn is_input(&self) -> bool {
        matches!(self.mode, ParameterMode::In | ParameterMode::InOut | ParameterMode::Variadic)
    }

    pub fn is_output(&self) -> bool {
        matches!(self.mode, ParameterMode::Out | ParameterMode::InOut | ParameterMode::Table)
    }
}

impl Routine {
    /// The parameters that identify it among its overloads.
    pub fn inputs(&self) -> impl Iterator<Item = &Parameter> + Clone {
        self.parameters.iter().filter(|parameter| parameter.is_input())
    }

    /// The parameters that a call passes: for a procedure, the OUT ones too.
    pub fn arguments(&self) -> impl Iterator<Item = &Parameter> + Clone {
        self.parameters.iter().filter(|parameter| self.procedure || parameter.is_input())
    }

    /// The output parameters as columns, with their declared and so perhaps polymorphic types.
    pub fn outputs(&self) -> Arc<[Field]> {
        let outputs = self.parameters.iter().filter(|parameter| parameter.is_output()).zip(1..);
        Field::list(outputs.map(|(parameter, number)| {
            let name =
                if parameter.name.is_empty() { arcstr::format!("column{number}") } else { parameter.name.clone() };
            (name, Type::of(parameter.ty))
        }))
    }
}
