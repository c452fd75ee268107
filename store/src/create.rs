//! Creates an S3 bucket. One that exists is left exactly as it is.

use anyhow::{Context, Result, anyhow};
use aws_sdk_s3::Client;
use aws_sdk_s3::config::Builder;
use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::types::{
    AbortIncompleteMultipartUpload, BucketLifecycleConfiguration, CreateBucketConfiguration, ExpirationStatus,
    LifecycleRule, LifecycleRuleFilter,
};
use url::Url;

use crate::say;

/// S3 refuses to be told the first, and the second is no place.
const UNCONSTRAINED_REGIONS: [&str; 2] = ["us-east-1", "auto"];
const ABANDONED_UPLOAD_DAYS: i32 = 1;

pub async fn s3_bucket(store: &str) -> Result<()> {
    let (url, settings) = (Url::parse(store)?, tarn_platform::aws_settings().await);
    let name = url.host_str().context("the URL names no bucket")?;
    let client =
        Client::from_conf(Builder::from(&settings).force_path_style(settings.endpoint_url().is_some()).build());
    // Keys that are limited to a prefix may not ask this. Whatever else is wrong, the checks say it better.
    let head = client.head_bucket().bucket(name).send().await;
    if !head.is_err_and(|error| error.as_service_error().is_some_and(|error| error.is_not_found())) {
        return Ok(());
    }
    let region = settings.region().map_or(UNCONSTRAINED_REGIONS[0], AsRef::as_ref);
    let constraint = (!UNCONSTRAINED_REGIONS.contains(&region))
        .then(|| CreateBucketConfiguration::builder().location_constraint(region.into()).build());
    match client.create_bucket().bucket(name).set_create_bucket_configuration(constraint).send().await {
        Ok(_) => say(format_args!("Created bucket {name} in {region}.")),
        Err(error) if error.code() == Some("BucketAlreadyOwnedByYou") => return Ok(()),
        Err(error) => return Err(explain(error).context(format!("cannot create bucket {name} in {region}"))),
    }
    if let Err(error) = expire_abandoned_uploads(&client, name).await {
        say(format_args!("It did not take a rule to delete abandoned multipart uploads: {error:#}"));
    }
    Ok(())
}

/// A process that dies in a multipart upload leaves parts that no listing of objects shows.
async fn expire_abandoned_uploads(client: &Client, bucket: &str) -> Result<()> {
    let rule = LifecycleRule::builder()
        .id("tarn-abandoned-uploads")
        .status(ExpirationStatus::Enabled)
        .filter(LifecycleRuleFilter::builder().prefix("").build())
        .abort_incomplete_multipart_upload(
            AbortIncompleteMultipartUpload::builder().days_after_initiation(ABANDONED_UPLOAD_DAYS).build(),
        );
    let rules = BucketLifecycleConfiguration::builder().rules(rule.build()?).build()?;
    let request = client.put_bucket_lifecycle_configuration().bucket(bucket).lifecycle_configuration(rules);
    request.send().await.map(drop).map_err(explain)
}

fn explain(error: impl ProvideErrorMetadata + std::error::Error + Send + Sync + 'static) -> anyhow::Error {
    match error.code() {
        Some(code) => anyhow!("{code}: {}", error.message().unwrap_or_default()),
        None => error.into(),
    }
}
