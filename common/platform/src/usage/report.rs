//! Tells control what was used. Nothing is sent while nothing changes.
//!
//! A report that may not have arrived is sent again unchanged before any later one, and control knows it by its number.
//! So nothing is counted twice, and only a process that dies loses what it had yet to report.

use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tarn_format::DatabaseId;
use tokio::sync::Mutex;

use super::{Count, Meter, Meters};
use crate::Control;
use crate::control::ControlError;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// Drawn at random when the process starts.
    pub reporter: u64,
    /// Counts that process's reports, from 1.
    pub number: u64,
    pub databases: Vec<DatabaseUsage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatabaseUsage {
    pub database: DatabaseId,
    /// Since the report before.
    pub used: Amounts,
    /// The size of its newest base, if it has a new one.
    pub stored_bytes: Option<u64>,
}

macro_rules! amounts {
    ($($field:ident: $count:ident $(/ $unit:literal)?,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub struct Amounts {
            $(pub $field: u64,)*
        }

        impl Amounts {
            pub(super) fn of(meter: &Meter) -> Self {
                Self { $($field: meter.total(Count::$count) $(/ $unit)?,)* }
            }

            pub(super) fn less(self, earlier: Self) -> Self {
                Self { $($field: self.$field - earlier.$field,)* }
            }
        }

        impl AddAssign for Amounts {
            fn add_assign(&mut self, more: Self) {
                $(self.$field = self.$field.saturating_add(more.$field);)*
            }
        }
    };
}

amounts! {
    compute_us: ComputeNanoseconds / 1000,
    statements: Statements,
    rows_read: RowsRead,
    rows_returned: RowsReturned,
    rows_written: RowsWritten,
    bucket_requests: BucketRequests,
}

/// A process has one, whichever services it runs. Dropping it ends the reports.
pub struct Reporter {
    meters: Arc<Meters>,
    control: Arc<dyn Control>,
    /// It has databases until control has confirmed it.
    latest: Mutex<Report>,
}

impl Reporter {
    pub fn start(meters: Arc<Meters>, control: Arc<dyn Control>, interval: Duration) -> Arc<Self> {
        let latest = Mutex::new(Report { reporter: rand::random(), number: 0, databases: Vec::new() });
        let reporter = Arc::new(Self { meters, control, latest });
        let weak = Arc::downgrade(&reporter);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(interval).await;
                let Some(reporter) = weak.upgrade() else { return };
                reporter.report().await;
            }
        });
        reporter
    }

    /// Reports all that has been used so far. After a failure, the next call does.
    pub async fn report(&self) {
        if let Err(error) = self.try_report().await {
            tracing::warn!(%error, "usage was not reported");
        }
    }

    async fn try_report(&self) -> Result<(), ControlError> {
        let latest = &mut *self.latest.lock().await;
        self.deliver(latest).await?;
        (latest.number, latest.databases) = (latest.number + 1, self.meters.take());
        self.deliver(latest).await
    }

    async fn deliver(&self, report: &mut Report) -> Result<(), ControlError> {
        if !report.databases.is_empty() {
            self.control.report_usage(report.clone()).await?;
            report.databases = Vec::new();
        }
        Ok(())
    }
}
