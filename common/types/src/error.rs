//! The error that a SQL client sees, with every field that the protocol can carry.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::sqlstate::{self, SqlState};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Makes an [`Error`] from the name of a SQLSTATE and a format string.
#[macro_export]
macro_rules! err {
    ($state:ident, $($message:tt)+) => {
        $crate::Error::new($crate::sqlstate::$state, format!($($message)+))
    };
}

/// Returns the error that [`err!`] makes.
#[macro_export]
macro_rules! bail {
    ($($arguments:tt)+) => {
        return Err($crate::err!($($arguments)+))
    };
}

/// One pointer wide, so that results stay small. It dereferences to its [`ErrorFields`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error(Box<ErrorFields>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErrorFields {
    pub state: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// The byte offset in the statement's text.
    pub position: Option<usize>,
    /// What was running, innermost first, one a line.
    pub context: Option<String>,
    pub schema: Option<String>,
    pub table: Option<String>,
    pub column: Option<String>,
    pub constraint: Option<String>,
    pub datatype: Option<String>,
}

macro_rules! setters {
    ($($field:ident),*) => {$(
        #[must_use]
        pub fn $field(mut self, $field: impl fmt::Display) -> Error {
            self.0.$field = Some($field.to_string());
            self
        }
    )*};
}

impl Error {
    #[cold]
    pub fn new(state: SqlState, message: impl Into<String>) -> Error {
        Error(Box::new(ErrorFields {
            state,
            message: message.into(),
            detail: None,
            hint: None,
            position: None,
            context: None,
            schema: None,
            table: None,
            column: None,
            constraint: None,
            datatype: None,
        }))
    }

    /// "`feature` is not supported", as 0A000.
    pub fn unsupported(feature: impl fmt::Display) -> Error {
        Error::new(sqlstate::FEATURE_NOT_SUPPORTED, format!("{feature} is not supported"))
    }

    setters!(detail, hint, schema, table, column, constraint, datatype);

    /// Points at a byte of the statement, unless something closer to the cause already has. A negative offset is
    /// the parser's "unknown".
    #[must_use]
    pub fn at(mut self, byte_offset: impl TryInto<usize>) -> Error {
        self.0.position = self.0.position.or(byte_offset.try_into().ok());
        self
    }

    /// Adds a line that says what was running, outside the lines added before.
    #[must_use]
    pub fn context(mut self, line: impl fmt::Display) -> Error {
        self.0.context = Some(match self.0.context.take() {
            Some(inner) => format!("{inner}\n{line}"),
            None => line.to_string(),
        });
        self
    }

    pub(crate) fn syntax(type_name: &str, text: &str) -> Error {
        err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type {type_name}: \"{text}\"")
    }

    pub(crate) fn division_by_zero() -> Error {
        err!(DIVISION_BY_ZERO, "division by zero")
    }

    pub(crate) fn too_deep() -> Error {
        err!(STATEMENT_TOO_COMPLEX, "stack depth limit exceeded")
    }
}

/// Refuses a result of this size before it is allocated.
pub(crate) fn check_size(bytes: usize) -> Result<()> {
    if bytes > crate::MAX_VALUE_BYTES {
        bail!(PROGRAM_LIMIT_EXCEEDED, "requested length too large");
    }
    if bytes >= LARGE_VALUE_BYTES { SIZE_GUARD.get().map_or(Ok(()), |guard| guard(bytes)) } else { Ok(()) }
}

/// From this size on, a single value counts against a quota of memory.
pub const LARGE_VALUE_BYTES: usize = 256 << 10;

/// Gets the size of a large result that is about to be made, and may refuse it.
pub static SIZE_GUARD: OnceLock<fn(usize) -> Result<()>> = OnceLock::new();

impl Deref for Error {
    type Target = ErrorFields;

    fn deref(&self) -> &ErrorFields {
        &self.0
    }
}

impl DerefMut for Error {
    fn deref_mut(&mut self) -> &mut ErrorFields {
        &mut self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.state)
    }
}

impl std::error::Error for Error {}
