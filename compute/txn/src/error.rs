//! What can go wrong in a transaction, and the SQLSTATE that tells a client what to do next.

use tarn_platform::BucketError;
use tarn_platform::fiber::Interrupted;
use tarn_platform::memory::Exhausted;
use tarn_types::SqlState;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    #[error("deadlock detected")]
    Deadlock {
        /// The sessions in the cycle: each waits for the next, and the last for the first.
        pids: Box<[u32]>,
    },
    #[error("could not serialize access due to read/write dependencies among transactions")]
    SerializationFailure,
    #[error("a read replica cannot write")]
    ReadOnly,
    #[error("snapshot too old")]
    SnapshotTooOld,
    #[error("{0}")]
    ChangesGone(&'static str),
    #[error("index row size {0} exceeds maximum {max}", max = crate::MAX_KEY_BYTES)]
    KeyTooLong(usize),
    #[error("{0}")]
    LimitExceeded(&'static str),
    #[error("temporary tables exceed this session's limit of {0} bytes")]
    TemporarySpaceFull(usize),
    #[error(transparent)]
    OutOfMemory(#[from] Exhausted),
    #[error("{0}")]
    DiskFull(Box<str>),
    #[error(transparent)]
    Bucket(Box<BucketError>),
    /// Nothing was written. The session must end, and the next one opens the database afresh.
    #[error("the database was closed: {0}")]
    Closed(Box<str>),
    /// The commit may have landed, so a blind retry could apply it twice.
    #[error("lost contact with the log before the commit was confirmed: {0}")]
    OutcomeUnknown(Box<str>),
}

impl Error {
    pub fn sqlstate(&self) -> &'static str {
        match self {
            Self::Interrupted(reason) => reason.sqlstate(),
            Self::Deadlock { .. } => "40P01",
            Self::SerializationFailure => "40001",
            Self::ReadOnly => "25006",
            Self::SnapshotTooOld | Self::ChangesGone(_) => "72000",
            Self::KeyTooLong(_) | Self::LimitExceeded(_) => "54000",
            Self::TemporarySpaceFull(_) => "53400",
            Self::OutOfMemory(_) => "53200",
            Self::DiskFull(_) => "53100",
            Self::Bucket(error) if matches!(**error, BucketError::Format(_)) => "XX001",
            Self::Bucket(_) => "58030",
            Self::Closed(_) => "57P02",
            Self::OutcomeUnknown(_) => "08007",
        }
    }

    pub(crate) fn closed(cause: impl ToString) -> Self {
        Self::Closed(cause.to_string().into())
    }
}

impl From<BucketError> for Error {
    fn from(error: BucketError) -> Self {
        Self::Bucket(Box::new(error))
    }
}

impl From<Error> for tarn_types::Error {
    #[cold]
    fn from(error: Error) -> Self {
        let state = SqlState::from_code(error.sqlstate()).expect("every error has a well-formed code");
        let reported = Self::new(state, error.to_string());
        match error {
            Error::Deadlock { pids } => {
                let waits = pids.iter().zip(pids.iter().cycle().skip(1));
                let lines: Vec<_> =
                    waits.map(|(pid, next)| format!("Process {pid} waits for process {next}.")).collect();
                reported.detail(lines.join("\n"))
            }
            Error::SerializationFailure => reported.hint("The transaction might succeed if retried."),
            Error::OutcomeUnknown(_) => reported.hint("Reconnect, and check whether the transaction took effect."),
            _ => reported,
        }
    }
}
