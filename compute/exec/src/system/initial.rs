//! The catalog that every database starts with. It is built in, not stored, so a release can add to it.

use std::sync::LazyLock;

use foldhash::HashMap;
use tarn_sql::catalog::*;
use tarn_types::{Oid, Type, builtin_type, builtin_type_named, oid};

use super::facts::{PLPGSQL_EXTENSION, number, records};
use crate::access::DATABASE_OWNER;

/// The relations that only a superuser may read.
const SECRET: [&str; 6] =
    ["pg_authid", "pg_shadow", "pg_statistic", "pg_statistic_ext_data", "pg_user_mapping", "pg_largeobject"];

const SUPPRESS_REDUNDANT_UPDATES: Oid = 1291;

/// The domains of `information_schema`: oid, name and base type.
const DOMAINS: [(Oid, &str, Type); 5] = [
    (13342, "cardinal_number", Type::of(oid::INT4)),
    (13345, "character_data", Type::of(oid::VARCHAR)),
    (13347, "sql_identifier", Type::of(oid::NAME)),
    (13353, "time_stamp", Type { oid: oid::TIMESTAMPTZ, typmod: 2 }),
    (13355, "yes_or_no", Type { oid: oid::VARCHAR, typmod: 7 }),
];

pub fn initial_catalog() -> Catalog {
    static INITIAL: LazyLock<Catalog> = LazyLock::new(build);
    INITIAL.clone()
}

/// What PostgreSQL has under a system relation's oid: `r` a table, `s` a table that all databases share, `v` a view.
pub fn system_kind(relation: Oid) -> &'static str {
    static KINDS: LazyLock<HashMap<Oid, &str>> =
        LazyLock::new(|| records(include_str!("relations.txt")).map(|fields| (number(fields[1]), fields[4])).collect());
    KINDS.get(&relation).copied().unwrap_or("r")
}

fn header(oid: Oid, name: &str, schema: Oid) -> Header {
    Header { oid, name: name.into(), schema, owner: BOOTSTRAP_ROLE, ..Header::default() }
}

fn open_to_all(header: Header, kind: Securable, privileges: Privileges) -> Header {
    let mut grants = kind.default_grants(header.owner);
    grants.push(Grant { grantee: PUBLIC, grantor: header.owner, privileges, grantable: Privileges::NONE });
    grants.retain(|grant| grant.privileges != Privileges::NONE);
    Header { acl: Some(grants), ..header }
}

fn build() -> Catalog {
    let mut catalog = Catalog::default();
    for (oid, name, owner, comment) in [
        (PG_CATALOG, "pg_catalog", BOOTSTRAP_ROLE, Some("system catalog schema")),
        (PUBLIC_SCHEMA, "public", DATABASE_OWNER, Some("standard public schema")),
        (INFORMATION_SCHEMA, "information_schema", BOOTSTRAP_ROLE, None),
    ] {
        let header = Header { owner, comment: comment.map(str::to_owned), ..header(oid, name, 0) };
        catalog.put(Schema { header: open_to_all(header, Securable::Schema, Privileges::USAGE) });
    }
    let comment = Some("PL/pgSQL procedural language".to_owned());
    catalog.put(Extension {
        header: Header { comment, ..header(PLPGSQL_EXTENSION, "plpgsql", PG_CATALOG) },
        members: Vec::new(),
        version: "1.0".to_owned(),
    });
    for (oid, name, base) in DOMAINS {
        let (length, category) = builtin_type(base.oid).map_or((-1, 'S'), |info| (info.length, info.category));
        let domain = Domain { base, length, category, default: None, collation: None, constraints: Vec::new() };
        let kind = UserTypeKind::Domain(Box::new(domain));
        catalog.put(UserType { header: header(oid, name, INFORMATION_SCHEMA), array_type: oid - 1, kind });
    }
    catalog.put(Routine {
        header: header(SUPPRESS_REDUNDANT_UPDATES, "suppress_redundant_updates_trigger", PG_CATALOG),
        language: Language::Plpgsql,
        returns: oid::TRIGGER,
        source: "BEGIN IF TG_OP = 'UPDATE' AND NEW::text = OLD::text THEN RETURN NULL; END IF; RETURN NEW; END"
            .to_owned(),
        ..Routine::default()
    });
    records(include_str!("relations.txt")).for_each(|fields| catalog.put(relation(&fields)));
    catalog
}

fn relation(fields: &[&str]) -> Relation {
    let (schema, name) = fields[0]
        .strip_prefix("information_schema.")
        .map_or((PG_CATALOG, fields[0]), |name| (INFORMATION_SCHEMA, name));
    let columns = fields[5..].iter().zip(1..).map(|(column, attribute)| {
        let (name, ty) = column.trim_end_matches('!').split_once(':').expect("a column has a type");
        let ty = builtin_type_named(ty).unwrap_or_else(|| panic!("no type is named {ty}"));
        Column { not_null: column.ends_with('!'), ..Column::new(attribute, name, Type::of(ty.oid)) }
    });
    let public = if SECRET.contains(&name) { Privileges::NONE } else { Privileges::SELECT };
    Relation {
        header: open_to_all(header(number(fields[1]), name, schema), Securable::Table, public),
        kind: RelationKind::System,
        row_type: number(fields[2]),
        array_type: number(fields[3]),
        columns: columns.collect(),
        ..Relation::default()
    }
}
