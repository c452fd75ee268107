//! SQL types, grouped by how a file spells their values.

use postgres::types::{Kind, Type};

#[derive(Clone, Debug, PartialEq)]
pub enum Family {
    Boolean,
    Integer,
    Decimal,
    Date,
    Timestamp,
    Zoned,
    Json,
    Array(Box<Family>),
    /// Left to the server, and never empty or padded with spaces.
    Token,
    /// Left to the server exactly as it is.
    Text,
}

impl Family {
    pub fn of(sql_type: &Type) -> Self {
        match (sql_type.kind(), sql_type) {
            (Kind::Domain(base), _) => Self::of(base),
            (_, &Type::BOOL) => Self::Boolean,
            (_, &Type::INT2 | &Type::INT4 | &Type::INT8) => Self::Integer,
            (_, &Type::NUMERIC | &Type::FLOAT4 | &Type::FLOAT8) => Self::Decimal,
            (_, &Type::DATE) => Self::Date,
            (_, &Type::TIMESTAMP) => Self::Timestamp,
            (_, &Type::TIMESTAMPTZ) => Self::Zoned,
            (_, &Type::JSON | &Type::JSONB) => Self::Json,
            (_, &Type::UUID | &Type::TIME | &Type::TIMETZ | &Type::INTERVAL | &Type::INET | &Type::MONEY) => {
                Self::Token
            }
            // These do not have commas between their elements.
            (_, &Type::INT2_VECTOR | &Type::OID_VECTOR | &Type::BOX_ARRAY) => Self::Text,
            (Kind::Array(element), _) => Self::Array(Box::new(Self::of(element))),
            _ => Self::Text,
        }
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Integer | Self::Decimal)
    }

    pub fn is_moment(&self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::Zoned)
    }
}
