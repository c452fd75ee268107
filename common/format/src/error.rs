//! Why stored bytes could not be read.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("{what} is damaged")]
    Damaged { what: &'static str },
    #[error("{what} has format version {version}, which this release of Tarn cannot read")]
    UnknownVersion { what: &'static str, version: u8 },
}
