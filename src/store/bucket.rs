//! A folder, or a prefix in an S3 bucket, behind one interface.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub enum Location {
    Local(PathBuf),
    S3 { bucket: String, prefix: Path },
}

impl FromStr for Location {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "expected a folder or s3://BUCKET/PREFIX");
        match text.split_once("://") {
            None if text.starts_with("s3:") => bail!("expected s3://BUCKET/PREFIX"),
            None => Ok(Self::Local(text.into())),
            Some(("file", path)) if path.starts_with('/') => Ok(Self::Local(path.into())),
            Some(("s3", rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let legal = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
                ensure!(
                    bucket.starts_with(|c: char| c.is_ascii_alphanumeric())
                        && bucket.chars().all(legal),
                    "expected a bucket's name after s3://"
                );
                Ok(Self::S3 {
                    bucket: bucket.into(),
                    prefix: Path::parse(prefix)?,
                })
            }
            Some(_) => bail!(
                "expected a folder or s3://BUCKET/PREFIX; a server other than Amazon's is named in AWS_ENDPOINT_URL"
            ),
        }
    }
}

impl TryFrom<String> for Location {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
        }
    }
}

pub struct Entry {
    pub name: String,
    pub bytes: u64,
}

#[derive(Clone)]
pub struct Bucket {
    objects: Arc<dyn ObjectStore>,
    pub location: Location,
}

impl Bucket {
    /// Opens the location, and first creates it if it is a missing local folder.
    pub fn create(location: &Location) -> Result<Self> {
        if let Location::Local(folder) = location {
            std::fs::create_dir_all(folder).with_context(|| format!("cannot create {location}"))?;
        }
        Self::open(location)
    }

    /// Opens the location without sending any request.
    pub fn open(location: &Location) -> Result<Self> {
        let open = || -> Result<Arc<dyn ObjectStore>> {
            Ok(match location {
                Location::Local(folder) => {
                    ensure!(folder.metadata()?.is_dir(), "it is not a folder");
                    Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true))
                }
                Location::S3 { bucket, prefix } => Arc::new(PrefixStore::new(
                    s3(AmazonS3Builder::from_env().with_bucket_name(bucket))?,
                    prefix.clone(),
                )),
            })
        };
        Ok(Self {
            objects: open().with_context(|| location.to_string())?,
            location: location.clone(),
        })
    }

    /// The object's full path or URL, for messages.
    pub fn describe(&self, name: &str) -> String {
        format!("{}/{name}", self.location.to_string().trim_end_matches('/'))
    }

    /// The objects directly in a folder, by name.
    pub async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let listed = self
            .objects
            .list_with_delimiter(Some(&Path::parse(folder)?))
            .await;
        let listed = self.with_error_context(listed, "list", folder)?;
        let mut entries: Vec<_> = listed
            .objects
            .iter()
            .filter_map(|object| {
                Some(Entry {
                    name: object.location.filename()?.to_owned(),
                    bytes: object.size,
                })
            })
            .collect();
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// `None` if there is no such object.
    pub async fn get(&self, name: &str, max_mib: u64) -> Result<Option<Bytes>> {
        let object = match self.objects.get(&Path::parse(name)?).await {
            Err(Error::NotFound { .. }) => return Ok(None),
            other => self.with_error_context(other, "read", name)?,
        };
        ensure!(
            object.meta.size <= max_mib << 20,
            "{} is larger than the limit of {max_mib} MiB",
            self.describe(name)
        );
        self.with_error_context(object.bytes().await, "read", name)
            .map(Some)
    }

    /// Creates an object atomically. Returns false if it already exists.
    pub async fn put_new(&self, name: &str, content: Bytes) -> Result<bool> {
        let (path, only_new) = (Path::parse(name)?, PutMode::Create.into());
        match self.objects.put_opts(&path, content.into(), only_new).await {
            Err(Error::AlreadyExists { .. }) => Ok(false),
            other => self.with_error_context(other, "write", name).map(|_| true),
        }
    }

    /// Extends an object to `content`, of which the first `stored` bytes are already written. S3
    /// cannot append, so there the whole object is replaced. A failure leaves the object as it was.
    pub async fn extend(&self, name: &str, content: &[u8], stored: usize) -> Result<()> {
        let Location::Local(folder) = &self.location else {
            let whole = Bytes::copy_from_slice(content).into();
            let put = self.objects.put(&Path::parse(name)?, whole).await;
            return self.with_error_context(put, "write", name).map(drop);
        };
        let append = async {
            let mut options = tokio::fs::File::options();
            options.append(true).create(true);
            let mut file = options.open(folder.join(name)).await?;
            // A write may have failed half-way, or someone may have removed the file.
            let intact = file.metadata().await?.len().min(stored as u64);
            file.set_len(intact).await?;
            let written = async {
                file.write_all(&content[intact as usize..]).await?;
                file.flush().await?;
                file.sync_data().await
            }
            .await;
            // There may be no further attempt, so no part of this one may stay behind.
            if written.is_err() {
                _ = match intact {
                    0 => tokio::fs::remove_file(folder.join(name)).await,
                    _ => file.set_len(intact).await,
                };
            }
            written
        };
        append
            .await
            .with_context(|| format!("cannot write {}", self.describe(name)))
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        match self.objects.delete(&Path::parse(name)?).await {
            Err(Error::NotFound { .. }) => Ok(()),
            other => self.with_error_context(other, "delete", name),
        }
    }

    /// Flattens the error, because `object_store` errors include their causes and a chain would
    /// repeat them.
    fn with_error_context<T>(&self, result: Result<T, Error>, verb: &str, name: &str) -> Result<T> {
        result.map_err(|cause| {
            let cause = anyhow::Error::from(cause);
            let (all, root) = (cause.to_string(), cause.root_cause().to_string());
            let more = if all.contains(&root) {
                String::new()
            } else {
                format!(": {root}")
            };
            anyhow::anyhow!("cannot {verb} {}: {all}{more}", self.describe(name))
        })
    }
}

/// Requires explicit credentials. Without any, `object_store` would fetch the node's credentials
/// from the instance metadata service, which must be opt-in.
fn s3(mut builder: AmazonS3Builder) -> Result<AmazonS3> {
    let set = |key: Key| {
        let value = builder.get_config_value(&key);
        value.filter(|value| !value.is_empty())
    };
    let sources: [&[Key]; 5] = [
        &[Key::AccessKeyId, Key::SecretAccessKey],
        &[Key::WebIdentityTokenFile, Key::RoleArn],
        &[
            Key::ContainerCredentialsFullUri,
            Key::ContainerAuthorizationTokenFile,
        ],
        &[Key::ContainerCredentialsRelativeUri],
        &[Key::MetadataEndpoint],
    ];
    ensure!(
        sources
            .iter()
            .any(|keys| keys.iter().all(|&key| set(key).is_some())),
        "no credentials for S3: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the pod an identity; \
         instance metadata is used only if AWS_METADATA_ENDPOINT names it"
    );
    let endpoint = set(Key::S3Endpoint).or(set(Key::Endpoint));
    if let Some(endpoint) = endpoint {
        let url = url::Url::parse(&endpoint).ok();
        match url.as_ref().map(url::Url::scheme) {
            Some("http") => builder = builder.with_allow_http(true),
            Some("https") => {}
            _ => bail!("AWS_ENDPOINT_URL must start with http:// or https://"),
        }
    }
    let retry = RetryConfig {
        max_retries: 3,
        retry_timeout: Duration::from_secs(30),
        ..RetryConfig::default()
    };
    Ok(builder.with_retry(retry).build()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn s3_without_whole_credentials_is_refused_before_any_request() {
        for partial in [Key::Region, Key::AccessKeyId, Key::RoleArn] {
            let builder = AmazonS3Builder::new()
                .with_bucket_name("models")
                .with_config(partial, "set");
            let refusal = s3(builder).unwrap_err().to_string();
            assert!(refusal.contains("no credentials"), "{refusal}");
        }
    }

    #[test]
    fn a_location_is_a_folder_or_a_bucket_and_nothing_else() {
        let read = |text: &str| text.parse::<Location>().map(|place| place.to_string());
        assert_eq!(read("my models").unwrap(), "my models");
        assert_eq!(read("file:///data").unwrap(), "/data");
        assert_eq!(read("s3://team/a/b/").unwrap(), "s3://team/a/b");
        for wrong in [
            "",
            "s3://",
            "s3://a/../b",
            "s3://key@a",
            "gs://a",
            "https://a",
        ] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }
}
