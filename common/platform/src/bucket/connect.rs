//! Turns what the operator gave as `--store` into an object store.

use std::sync::Arc;
use std::time::Duration;

use object_store::azure::MicrosoftAzureBuilder;
use object_store::client::SpawnedReqwestConnector;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, RetryConfig};
use tokio::runtime::Handle;
use url::Url;

use super::aws;
use super::folder::Folder;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("it must be a folder, or a URL that starts with s3://, gs:// or az://")]
    UnknownScheme,
    #[error("the URL must have the form scheme://bucket/prefix")]
    MalformedUrl,
    #[error("it is not a usable folder: {0}")]
    Folder(#[from] std::io::Error),
    #[error("there are no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")]
    NoCredentials,
    #[error("the AWS credentials cannot be loaded: {0}")]
    Credentials(String),
    #[error("its endpoint is not encrypted: set AWS_ALLOW_HTTP=true to use it all the same")]
    PlainHttp,
    #[error("{0}")]
    Settings(#[from] object_store::Error),
}

/// Also says whether the store is across a network.
pub(super) fn connect(location: &str, runtime: &Handle) -> Result<(Arc<dyn ObjectStore>, bool), StoreError> {
    if !location.contains("://") {
        return Ok((Arc::new(Folder::open(location.as_ref())?), false));
    }
    let url = Url::parse(location).map_err(|_| StoreError::MalformedUrl)?;
    let prefix = Path::from_url_path(url.path()).map_err(|_| StoreError::MalformedUrl)?;
    // Callers retry for as long as suits them, so the client only rides out a blip.
    let retry = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
    macro_rules! build {
        ($builder:expr) => {{
            let root = format!("{}://{}", url.scheme(), url.host_str().ok_or(StoreError::MalformedUrl)?);
            let connector = SpawnedReqwestConnector::new(runtime.clone());
            let store = $builder.with_url(root).with_retry(retry).with_http_connector(connector).build()?;
            Ok((Arc::new(PrefixStore::new(store, prefix)), true))
        }};
    }
    match url.scheme() {
        "s3" => build!(aws::builder(runtime)?),
        "gs" => build!(GoogleCloudStorageBuilder::from_env()),
        "az" => build!(MicrosoftAzureBuilder::from_env()),
        _ => Err(StoreError::UnknownScheme),
    }
}
