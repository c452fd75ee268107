//! `ALTER TENANT | DATABASE … SET | RESET QUOTA`, and `SHOW QUOTA`.

use tarn_platform::control::{Change, Limit, Tenant};
use tarn_platform::fair::Priority;
use tarn_types::{ArcStr, Result, Type, Value, oid};

use super::{OwnStatement, Words};
use crate::session::Session;
use crate::session::quota::{Owner, Scope};

const BYTE_UNITS: [(&str, u64); 5] = [("", 1), ("kB", 1 << 10), ("MB", 1 << 20), ("GB", 1 << 30), ("TB", 1 << 40)];
const TIME_UNITS: [(&str, u64); 5] = [("", 1), ("ms", 1), ("s", 1000), ("min", 60_000), ("h", 3_600_000)];

pub(super) fn parse(words: &mut Words) -> Result<Option<Box<dyn OwnStatement>>> {
    if words.take(&["show", "quota"]) {
        return Ok(words.is_at_end().then(|| Box::new(ShowQuota) as _));
    }
    let is_tenant = words.take(&["alter", "tenant"]);
    if !is_tenant && !words.take(&["alter", "database"]) {
        return Ok(None);
    }
    let name = words.name()?;
    let is_set = words.take(&["set", "quota", "("]);
    if !is_set && !words.take(&["reset", "quota", "("]) {
        return if is_tenant { Err(words.unexpected()) } else { Ok(None) };
    }
    let mut options = Vec::new();
    while options.is_empty() || words.take(&[","]) {
        let option = words.name()?;
        options.push((option, is_set.then(|| words.expect(&["="]).and_then(|()| words.constant())).transpose()?));
    }
    words.expect(&[")"])?;
    Ok(Some(Box::new(AlterQuota { is_tenant, name, options })))
}

struct AlterQuota {
    is_tenant: bool,
    name: String,
    /// One without a value is lifted.
    options: Vec<(String, Option<String>)>,
}

impl OwnStatement for AlterQuota {
    fn tag(&self) -> &'static str {
        if self.is_tenant { "ALTER TENANT" } else { "ALTER DATABASE" }
    }

    fn run(&self, session: &Session) -> Result<Vec<Vec<Value>>> {
        if session.is_read_only() {
            bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {} in a read-only transaction", self.tag());
        }
        if !session.is_superuser(session.current_role()) {
            bail!(INSUFFICIENT_PRIVILEGE, "must be superuser to change a quota");
        }
        let (tenant, name) = (session.tenant(), &self.name);
        let edits = self.edits(&tenant)?;
        let change = match tenant.database_named(name).cloned() {
            _ if self.is_tenant && *name == tenant.name => Change::SetOwnQuota(edits),
            // The same answer whether or not that tenant exists.
            _ if self.is_tenant => bail!(INSUFFICIENT_PRIVILEGE, "this session is not in tenant \"{name}\""),
            Some(mut database) => {
                database.quota.edit(&edits);
                Change::AlterDatabase(database)
            }
            None => bail!(INVALID_CATALOG_NAME, "database \"{name}\" does not exist"),
        };
        session.change_tenant(change).map(|()| Vec::new())
    }
}

impl AlterQuota {
    fn edits(&self, tenant: &Tenant) -> Result<Vec<(Limit, Option<u64>)>> {
        let mut edits = Vec::new();
        for (name, text) in &self.options {
            if name == "priority" {
                if !self.is_tenant {
                    bail!(FEATURE_NOT_SUPPORTED, "a database has its tenant's priority");
                }
                edits.push((Limit::Priority, text.as_ref().map(|text| read_priority(text, tenant)).transpose()?));
                continue;
            }
            let Some(limit) = Limit::ALL.into_iter().find(|limit| limit.name() == name) else {
                return Err(err!(INVALID_PARAMETER_VALUE, "unrecognized quota \"{name}\"")
                    .hint(format!("The quotas are {} and priority.", Limit::ALL.map(Limit::name).join(", "))));
            };
            let value = text.as_ref().map(|text| read_amount(limit, text)).transpose()?;
            if let Some((_, most)) = value.zip(tenant.operator_quota.get(limit)).filter(|(value, most)| value > most) {
                bail!(INSUFFICIENT_PRIVILEGE, "{name} cannot be above {most}, which the operator has set");
            }
            edits.push((limit, value));
        }
        Ok(edits)
    }
}

/// Returns its weight.
fn read_priority(text: &str, tenant: &Tenant) -> Result<u64> {
    let Some(priority) = Priority::named(text) else {
        return Err(err!(INVALID_PARAMETER_VALUE, "invalid value for quota \"priority\": \"{text}\"")
            .hint(format!("The priorities are {}.", Priority::ALL.map(Priority::name).join(", "))));
    };
    let highest = tenant.operator_quota.priority();
    if priority.weight() > highest.weight() {
        bail!(INSUFFICIENT_PRIVILEGE, "priority cannot be above {}, which the operator has set", highest.name());
    }
    Ok(priority.weight())
}

fn read_amount(limit: Limit, text: &str) -> Result<u64> {
    let units = match limit {
        Limit::Memory | Limit::Storage => &BYTE_UNITS[..],
        Limit::StatementTime => &TIME_UNITS,
        _ => &[("", 1)],
    };
    let amount = units
        .iter()
        .find_map(|(unit, factor)| text.strip_suffix(unit)?.trim().parse::<u64>().ok()?.checked_mul(*factor));
    amount.filter(|amount| (1..=Limit::MAX_VALUE).contains(amount)).ok_or_else(|| {
        err!(INVALID_PARAMETER_VALUE, "invalid value for quota \"{}\": \"{text}\"", limit.name())
            .hint("Give a positive whole number. A size or a time may have a unit, as in '64MB' or '30s'.")
    })
}

struct ShowQuota;

impl OwnStatement for ShowQuota {
    fn tag(&self) -> &'static str {
        "SHOW"
    }

    fn columns(&self) -> Option<Vec<(ArcStr, Type)>> {
        let columns = [
            ("scope", oid::TEXT),
            ("name", oid::TEXT),
            ("quota", oid::INT8),
            ("used", oid::INT8),
            ("priority", oid::TEXT),
        ];
        Some(columns.map(|(name, oid)| (name.into(), Type::of(oid))).into())
    }

    fn run(&self, session: &Session) -> Result<Vec<Vec<Value>>> {
        let (tenant, mut rows) = (session.tenant(), Vec::new());
        let backends = session.node().backends_of(tenant.id);
        let number = |amount: Option<u64>| amount.map_or(Value::Null, |amount| Value::Int(amount as i64));
        let priority = tenant.share().priority;
        for scope in Scope::all(session.node(), &tenant, tenant.databases.get(&session.database_oid())) {
            let is_node = scope.owner == Owner::Node;
            let is_of_nodes =
                |limit: &Limit| !matches!(limit, Limit::Storage | Limit::VectorDimensions | Limit::GraphDepth);
            for limit in Limit::ALL.into_iter().filter(|limit| !is_node || is_of_nodes(limit)) {
                let quota = scope.quota.get(limit);
                let used = match limit {
                    // It would tell of other tenants.
                    _ if is_node => None,
                    Limit::Connections => Some(backends.iter().filter(|backend| scope.holds(backend)).count() as u64),
                    Limit::Memory => quota.map(|_| scope.memory_bytes() as u64),
                    Limit::Storage => Some(session.stored_bytes(&scope)),
                    _ => None,
                };
                rows.push(vec![scope.kind().into(), limit.name().into(), number(quota), number(used), Value::Null]);
            }
            if matches!(scope.owner, Owner::Tenant(_)) {
                let (name, weight) = (Limit::Priority.name(), number(Some(priority.weight())));
                rows.push(vec![scope.kind().into(), name.into(), weight, Value::Null, priority.name().into()]);
            }
        }
        Ok(rows)
    }
}
