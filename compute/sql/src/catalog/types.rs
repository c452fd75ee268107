//! Enums and domains. A composite type is a relation, and every type's array type is implied.

use std::sync::Arc;

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};
use tarn_types::{EnumLabel, Oid, Type, TypeInfo, TypeKind};

use super::Header;
use crate::expr::Expr;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserType {
    pub header: Header,
    pub array_type: Oid,
    pub kind: UserTypeKind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum UserTypeKind {
    /// In sort order.
    Enum(Vec<Arc<EnumLabel>>),
    Domain(Box<Domain>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Domain {
    pub base: Type,
    /// Copied from the base type.
    pub length: i16,
    pub category: char,
    pub default: Option<Expr>,
    pub collation: Option<ArcStr>,
    pub constraints: Vec<DomainConstraint>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DomainConstraint {
    pub oid: Oid,
    pub name: ArcStr,
    /// `VALUE` is attribute 1. `None` is NOT NULL.
    pub check: Option<Expr>,
    pub validated: bool,
    pub comment: Option<String>,
}

impl UserType {
    pub fn domain(&self) -> Option<&Domain> {
        if let UserTypeKind::Domain(domain) = &self.kind { Some(domain) } else { None }
    }

    pub(super) fn type_info(&self) -> TypeInfo {
        let info = |kind| TypeInfo::new(self.oid, self.name.clone(), self.array_type, kind);
        match &self.kind {
            UserTypeKind::Enum(labels) => info(TypeKind::Enum { labels: labels.clone() }),
            UserTypeKind::Domain(domain) => TypeInfo {
                length: domain.length,
                category: domain.category,
                ..info(TypeKind::Domain { base: domain.base })
            },
        }
    }
}
