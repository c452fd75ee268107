//! Finds credentials, region and endpoint as AWS's own tools do, and lends them to the bucket client.

use std::env;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::{Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use object_store::CredentialProvider;
use object_store::aws::{AmazonS3Builder, AwsCredential};
use tokio::runtime::{Builder, Handle};
use tokio::sync::Mutex;

use super::{StoreError, with_causes};

const DEFAULT_REGION: &str = "us-east-1";
/// Credentials are renewed this long before they expire, with this pause between attempts.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);
const RENEWAL_PAUSE: Duration = Duration::from_secs(10);
const RENEWAL_TIME: Duration = Duration::from_secs(5);

/// The settings that the bucket client uses on S3. It reads the environment and the profile, and asks no service.
pub async fn aws_settings() -> SdkConfig {
    let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
        .or_else(ProfileFileRegionProvider::new())
        .or_else(Region::from_static(DEFAULT_REGION));
    let loader = aws_config::from_env().region(region);
    let endpoint =
        ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"].iter().find_map(|name| env::var(name).ok());
    // After loading, so that the services which hand out credentials keep their own endpoints.
    let settings = loader.load().await;
    match endpoint {
        Some(endpoint) => settings.into_builder().endpoint_url(endpoint).build(),
        None => settings,
    }
}

/// Fails unless there are credentials now. Later ones are fetched on `runtime`.
pub(super) fn builder(runtime: &Handle) -> Result<AmazonS3Builder, StoreError> {
    let configure = async {
        let (settings, mut builder) = (aws_settings().await, AmazonS3Builder::from_env());
        builder = builder.with_region(settings.region().map_or(DEFAULT_REGION, AsRef::as_ref));
        if let Some(endpoint) = settings.endpoint_url() {
            builder = builder.with_endpoint(endpoint);
        }
        if settings.endpoint_url().is_some_and(|url| url.starts_with("http://")) && !is_on("AWS_ALLOW_HTTP") {
            return Err(StoreError::PlainHttp);
        }
        if is_on("AWS_SKIP_SIGNATURE") {
            return Ok(builder);
        }
        let chain = settings.credentials_provider().ok_or(StoreError::NoCredentials)?;
        let first = chain.provide_credentials().await.map_err(|error| match error {
            CredentialsError::CredentialsNotLoaded(_) => StoreError::NoCredentials,
            error => StoreError::Credentials(with_causes(&error)),
        })?;
        let held = Mutex::new((first, Instant::now()));
        Ok(builder.with_credentials(Arc::new(Renewing { chain, runtime: runtime.clone(), held })))
    };
    // On a thread of its own, as the caller may or may not be inside a runtime.
    let run = || Builder::new_current_thread().enable_all().build()?.block_on(configure);
    std::thread::scope(|scope| scope.spawn(run).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// As the bucket client reads it.
fn is_on(variable: &str) -> bool {
    env::var(variable).is_ok_and(|value| matches!(&*value.to_lowercase(), "true" | "1" | "on" | "yes" | "y"))
}

#[derive(Debug)]
struct Renewing {
    chain: SharedCredentialsProvider,
    runtime: Handle,
    /// And when the chain was last asked.
    held: Mutex<(Credentials, Instant)>,
}

#[async_trait]
impl CredentialProvider for Renewing {
    type Credential = AwsCredential;

    /// If renewing fails, the old ones serve until the bucket refuses them.
    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let (credentials, asked_at) = &mut *self.held.lock().await;
        let lasts = |time| credentials.expiry().is_none_or(|expiry| expiry > SystemTime::now() + time);
        if !lasts(RENEWAL_MARGIN) && asked_at.elapsed() >= RENEWAL_PAUSE || !lasts(Duration::ZERO) {
            let chain = self.chain.clone();
            let renewal = async move { tokio::time::timeout(RENEWAL_TIME, chain.provide_credentials()).await };
            match self.runtime.spawn(renewal).await {
                Ok(Ok(Ok(renewed))) => *credentials = renewed,
                Ok(Ok(Err(error))) => tracing::warn!("AWS credentials were not renewed: {}", with_causes(&error)),
                _ => tracing::warn!("AWS credentials were not renewed in time"),
            }
            *asked_at = Instant::now();
        }
        Ok(Arc::new(AwsCredential {
            key_id: credentials.access_key_id().to_owned(),
            secret_key: credentials.secret_access_key().to_owned(),
            token: credentials.session_token().map(str::to_owned),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn credentials_are_renewed_only_as_they_run_out() {
        let lasting = |key, seconds| {
            Credentials::new(key, "secret", None, Some(SystemTime::now() + Duration::from_secs(seconds)), "test")
        };
        for (seconds, asked_ago, key) in [(3600, 60, "old"), (100, 0, "old"), (100, 60, "new"), (0, 0, "new")] {
            let renewing = Renewing {
                chain: SharedCredentialsProvider::new(lasting("new", 3600)),
                runtime: Handle::current(),
                held: Mutex::new((lasting("old", seconds), Instant::now() - Duration::from_secs(asked_ago))),
            };
            assert_eq!(renewing.get_credential().await.unwrap().key_id, key);
        }
    }
}
