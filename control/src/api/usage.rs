//! What a tenant or a database has used, period by period, and every tenant's total.

use std::ops::Range;

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tarn_http::{ApiError, Path, Query};

use super::access::{InTenant, Operator};
use super::page::{Page, Paging};
use super::{Management, Result, State, databases, format_time, parse_time};
use crate::usage::{Account, HOUR_US, Ledger, Period, Reading};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Span {
    /// In UTC. The default is `day`.
    period: Option<Period>,
    /// RFC 3339, taken back to the start of its period. The default is the last 24 hours, this month's days, or the
    /// last 12 months.
    from: Option<String>,
    /// RFC 3339. Periods that start at this time or later are left out. The default is now.
    to: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Month {
    /// Such as 2030-01, in UTC. The default is this month.
    month: Option<String>,
    /// How many items, from 1 to 1000. The default is 100.
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Usage {
    period: Period,
    total: Figures,
    /// Every period, oldest first.
    items: Vec<Figures>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct TenantUsage {
    tenant: String,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize, JsonSchema)]
struct Figures {
    from: String,
    to: String,
    /// Time that statements spent running, on all cores together. Waiting is not counted.
    compute_seconds: f64,
    statements: u64,
    rows_read: u64,
    rows_returned: u64,
    rows_written: u64,
    bucket_requests: u64,
    /// At the end of the time, or now.
    stored_bytes: u64,
    stored_byte_hours: f64,
}

fn sum(ledger: &Ledger, account: Account, period: Period, numbers: Range<u32>, now_us: i64) -> Figures {
    let mut total = Reading::default();
    for reading in numbers.clone().map(|number| ledger.read(account, period, number, now_us)) {
        total.used += reading.used;
        (total.stored_bytes, total.byte_us) = (reading.stored_bytes, total.byte_us + reading.byte_us);
    }
    let Reading { used, stored_bytes, byte_us } = total;
    Figures {
        from: format_time(period.start_us(numbers.start)),
        to: format_time(period.start_us(numbers.end)),
        compute_seconds: used.compute_us as f64 / 1e6,
        statements: used.statements,
        rows_read: used.rows_read,
        rows_returned: used.rows_returned,
        rows_written: used.rows_written,
        bucket_requests: used.bucket_requests,
        stored_bytes,
        stored_byte_hours: (byte_us * 1000 / HOUR_US as u128) as f64 / 1000.0,
    }
}

/// A total that silently left out what is no longer kept would make a wrong bill.
fn check_kept(account: Account, period: Period, first: u32, now_us: i64) -> Result<()> {
    let oldest = account.oldest_kept(period, now_us);
    if first < oldest {
        let message = format!("usage by this period is kept only from {}", format_time(period.start_us(oldest)));
        return Err(ApiError::invalid(message).hint("Longer periods are kept longer."));
    }
    if first > period.number_at(now_us) {
        return Err(ApiError::invalid("that time has not begun"));
    }
    Ok(())
}

fn show(management: &Management, account: Account, Span { period, from, to }: Span) -> Result<Json<Usage>> {
    let (period, now_us) = (period.unwrap_or_default(), management.clock.wall_us());
    let last_us = to.map_or(Ok(now_us), |to| parse_time("to", &to).map(|to_us| now_us.min(to_us - 1)))?;
    let last = period.number_at(last_us);
    let first = match (from, period) {
        (Some(from), _) => period.number_at(parse_time("from", &from)?),
        (None, Period::Hour) => last.saturating_sub(23),
        (None, Period::Day) => period.number_at(Period::Month.start_us(Period::Month.number_at(last_us))),
        (None, Period::Month) => last.saturating_sub(11),
    };
    check_kept(account, period, first, now_us)?;
    if first > last {
        return Err(ApiError::invalid("from must be before to"));
    }
    let usage = management.control.0.usage.lock();
    let sum = |numbers| sum(&usage.ledger, account, period, numbers, now_us);
    let items = (first..=last).map(|number| sum(number..number + 1)).collect();
    Ok(Json(Usage { period, total: sum(first..last + 1), items }))
}

pub(super) async fn of_tenant(
    InTenant(tenant): InTenant,
    management: State,
    Query(span): Query<Span>,
) -> Result<Json<Usage>> {
    show(&management, Account { tenant: tenant.id, database: None }, span)
}

pub(super) async fn of_database(
    InTenant(tenant): InTenant,
    management: State,
    Path(name): Path,
    Query(span): Query<Span>,
) -> Result<Json<Usage>> {
    show(&management, Account { tenant: tenant.id, database: Some(databases::named(&tenant, &name)?.oid) }, span)
}

pub(super) async fn of_all(
    _: Operator,
    management: State,
    Query(Month { month, limit, after }): Query<Month>,
) -> Result<Json<Page<TenantUsage>>> {
    let (period, now_us) = (Period::Month, management.clock.wall_us());
    let time_us = month.map_or(Ok(now_us), |month| parse_time("month", &format!("{month}-01T00:00:00Z")));
    let number = period.number_at(time_us.map_err(|_| ApiError::invalid("month is written as in 2030-01"))?);
    check_kept(Account { tenant: Default::default(), database: None }, period, number, now_us)?;
    // In the order in which a report takes them.
    let (usage, tenants) = (management.control.0.usage.lock(), management.control.0.tenants.read());
    Ok(Paging { limit, after }.by_name(tenants.by_id.values(), |tenant| &tenant.name)?.show(|tenant| {
        let account = Account { tenant: tenant.id, database: None };
        let figures = sum(&usage.ledger, account, period, number..number + 1, now_us);
        TenantUsage { tenant: tenant.name.clone(), figures }
    }))
}
