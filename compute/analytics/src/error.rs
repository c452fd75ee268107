//! Carries SQL errors through DataFusion, and gives its own a SQLSTATE.

use std::error::Error as StdError;
use std::fmt::Display;

use arrow::error::ArrowError;
use datafusion_common::DataFusionError;
use tarn_platform::BucketError;
use tarn_types::Error;

pub fn to_engine(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub fn from_engine(error: DataFusionError) -> Error {
    for cause in std::iter::successors(Some(&error as &dyn StdError), |cause| (*cause).source()) {
        if let Some(ours) = cause.downcast_ref::<Error>() {
            return ours.clone();
        } else if let Some(fault) = cause.downcast_ref::<std::io::Error>() {
            return match fault.kind() {
                std::io::ErrorKind::StorageFull => err!(DISK_FULL, "could not write to a temporary file: {fault}"),
                _ => err!(IO_ERROR, "could not use a temporary file: {fault}"),
            };
        }
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(cause) => out_of_memory().detail(cause),
        _ => failed(error),
    }
}

pub fn from_arrow(error: ArrowError) -> Error {
    failed(error)
}

pub fn from_bucket(error: impl Into<BucketError>) -> Error {
    tarn_txn::Error::from(error.into()).into()
}

pub fn out_of_memory() -> Error {
    err!(OUT_OF_MEMORY, "the query needs more memory than its budget").hint("Raise tarn.query_memory.")
}

pub fn failed(cause: impl Display) -> Error {
    err!(INTERNAL_ERROR, "the columnar engine failed: {cause}")
}
