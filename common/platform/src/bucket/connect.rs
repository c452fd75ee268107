//! Turns what the operator gave as `--store` into an object store.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::client::SpawnedReqwestConnector;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, RetryConfig};
use tokio::runtime::Handle;
use url::Url;

use super::folder::Folder;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("it must be a folder, or a URL that starts with s3://, gs:// or az://")]
    UnknownScheme,
    #[error("the URL must have the form scheme://bucket/prefix")]
    MalformedUrl,
    #[error("it is not a usable folder: {0}")]
    Folder(#[from] std::io::Error),
    #[error("there are no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")]
    NoCredentials,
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
        "s3" if lacks_aws_credentials() => Err(StoreError::NoCredentials),
        "s3" => build!(AmazonS3Builder::from_env()),
        "gs" => build!(GoogleCloudStorageBuilder::from_env()),
        "az" => build!(MicrosoftAzureBuilder::from_env()),
        _ => Err(StoreError::UnknownScheme),
    }
}

/// `object_store` falls back on the instance metadata service even where the operator has turned that off.
fn lacks_aws_credentials() -> bool {
    const SOURCES: [&str; 4] = [
        "AWS_ACCESS_KEY_ID",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    ];
    env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"))
        && SOURCES.iter().all(|name| env::var_os(name).is_none())
}
