//! The model store. Nothing in it is ever overwritten.
//!
//! For each kind of model, `KIND/versions/` holds files named by their SHA-256, and `KIND/log/`
//! numbered entries, of which the last says which version is current. Only one writer can create
//! the next entry, which makes a promotion atomic on a folder and on S3 alike.

mod digest;

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::bucket::Bucket;
use crate::model::MAX_FILE_MIB;
pub use digest::Digest;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Promote,
    Rollback,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub number: u64,
    pub at: jiff::Timestamp,
    pub action: Action,
    /// `None` leaves each server to the model that it started with.
    #[serde(deserialize_with = "Option::deserialize")]
    pub digest: Option<Digest>,
    /// The entry whose state a rollback restores.
    back_to: Option<u64>,
}

/// The store was reachable, but the version is missing or corrupt.
#[derive(Debug, thiserror::Error)]
pub enum BadVersion {
    #[error("{0} is missing")]
    Missing(String),
    #[error("{file} has the wrong checksum: its content is {found}")]
    Checksum { file: String, found: Digest },
}

/// The models of one kind.
#[derive(Clone)]
pub struct ModelRegistry {
    bucket: Bucket,
    kind: &'static str,
}

impl ModelRegistry {
    pub fn new(bucket: Bucket, kind: &'static str) -> Self {
        Self { bucket, kind }
    }

    /// Adding a version again changes nothing.
    pub async fn add(&self, onnx: Bytes) -> Result<Digest> {
        let digest = Digest::of(&onnx);
        if !self
            .bucket
            .put_new(&self.version_path(&digest), onnx)
            .await?
        {
            self.fetch(&digest).await?;
        }
        Ok(digest)
    }

    pub async fn fetch(&self, digest: &Digest) -> Result<Bytes> {
        let name = self.version_path(digest);
        let file = self.bucket.describe(&name);
        let Some(onnx) = self.bucket.get(&name, MAX_FILE_MIB).await? else {
            bail!(BadVersion::Missing(file));
        };
        let found = Digest::of(&onnx);
        ensure!(found == *digest, BadVersion::Checksum { file, found });
        Ok(onnx)
    }

    pub async fn versions(&self) -> Result<Vec<Digest>> {
        self.names("versions", ".onnx").await
    }

    /// The versions whose digest has this prefix.
    pub async fn matching(&self, start: &str) -> Result<Vec<Digest>> {
        let mut versions = self.versions().await?;
        versions.retain(|digest| digest.has_prefix(start));
        Ok(versions)
    }

    /// The last entry of the log.
    pub async fn head(&self) -> Result<Option<Entry>> {
        match self.names("log", ".json").await?.into_iter().max() {
            Some(number) => self.entry(number).await.map(Some),
            None => Ok(None),
        }
    }

    /// The entry whose state a rollback of this one would restore.
    pub async fn before(&self, entry: &Entry) -> Result<Option<Entry>> {
        match entry.back_to {
            Some(number) => self.entry(number).await.map(Some),
            None => Ok(None),
        }
    }

    /// All log entries, oldest first.
    pub async fn log(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for number in self.names("log", ".json").await? {
            entries.push(self.entry(number).await?);
        }
        Ok(entries)
    }

    /// Fails if the log has moved on from `head`, on which the caller based its choice.
    pub async fn promote(&self, digest: &Digest, head: Option<&Entry>) -> Result<()> {
        if head.is_some_and(|head| head.digest.as_ref() == Some(digest)) {
            return Ok(());
        }
        let back_to = head.map(|head| head.number);
        self.append(head, Action::Promote, Some(digest.clone()), back_to)
            .await
    }

    /// Undoes the last promotion that still stands, and gives the version that is current again.
    /// Changes nothing if `validate` rejects that version.
    pub async fn roll_back(
        &self,
        validate: impl AsyncFn(&Digest) -> Result<()>,
    ) -> Result<Option<Digest>> {
        let head = self.head().await?.filter(|head| head.digest.is_some());
        let head = head.with_context(|| {
            format!(
                "nothing to roll back: no {} model is promoted in {}",
                self.kind, self.bucket.location
            )
        })?;
        let before = self.before(&head).await?;
        let (digest, back_to) = before.map_or((None, None), |it| (it.digest, it.back_to));
        if let Some(digest) = &digest {
            validate(digest).await?;
        }
        self.append(Some(&head), Action::Rollback, digest.clone(), back_to)
            .await?;
        Ok(digest)
    }

    async fn append(
        &self,
        head: Option<&Entry>,
        action: Action,
        digest: Option<Digest>,
        back_to: Option<u64>,
    ) -> Result<()> {
        let entry = Entry {
            number: head.map_or(1, |head| head.number.saturating_add(1)),
            at: jiff::Timestamp::now().round(jiff::Unit::Second)?,
            action,
            digest,
            back_to,
        };
        let (name, text) = (
            self.entry_path(entry.number),
            serde_json::to_string(&entry)?,
        );
        // A retried request may conflict with its own first attempt, which counts as success.
        ensure!(
            self.bucket.put_new(&name, (text + "\n").into()).await?
                || self.entry(entry.number).await? == entry,
            "someone else changed the current {} model meanwhile, so nothing was changed",
            self.kind
        );
        Ok(())
    }

    async fn entry(&self, number: u64) -> Result<Entry> {
        let name = self.entry_path(number);
        let text = self.bucket.get(&name, 1).await?;
        let read = || {
            let entry: Entry = serde_json::from_slice(&text.context("it is missing")?)?;
            ensure!(entry.number == number, "its number is {}", entry.number);
            Ok(entry)
        };
        read().with_context(|| self.bucket.describe(&name))
    }

    async fn names<T: FromStr>(&self, folder: &str, extension: &str) -> Result<Vec<T>> {
        let entries = self.bucket.list(&format!("{}/{folder}", self.kind)).await?;
        Ok(entries
            .iter()
            .filter_map(|entry| entry.name.strip_suffix(extension)?.parse().ok())
            .collect())
    }

    fn version_path(&self, digest: &Digest) -> String {
        format!("{}/versions/{}.onnx", self.kind, digest.hex())
    }

    fn entry_path(&self, number: u64) -> String {
        format!("{}/log/{number:08}.json", self.kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::bucket::Location;

    fn registry(folder: &tempfile::TempDir) -> ModelRegistry {
        let bucket = Bucket::open(&Location::Local(folder.path().into())).unwrap();
        ModelRegistry::new(bucket, "placement")
    }

    async fn promote(registry: &ModelRegistry, content: &'static str) -> Option<Digest> {
        let digest = registry.add(content.into()).await.unwrap();
        let head = registry.head().await.unwrap();
        registry.promote(&digest, head.as_ref()).await.unwrap();
        Some(digest)
    }

    #[tokio::test]
    async fn rollbacks_walk_back_through_the_promotions_that_still_stand() {
        let folder = tempfile::tempdir().unwrap();
        let registry = registry(&folder);
        let first = promote(&registry, "first").await;
        let roll_back = async || registry.roll_back(async |_| Ok(())).await;
        promote(&registry, "bad").await;
        assert_eq!(roll_back().await.unwrap(), first);
        promote(&registry, "third").await;
        promote(&registry, "third").await;
        assert_eq!(roll_back().await.unwrap(), first);
        assert_eq!(roll_back().await.unwrap(), None);
        assert!(roll_back().await.is_err());
        assert_eq!(registry.log().await.unwrap().len(), 6);
    }

    #[tokio::test]
    async fn of_promotions_that_race_exactly_one_wins() {
        let folder = tempfile::tempdir().unwrap();
        let registry = registry(&folder);
        let rivals: Vec<_> = (0..8_u8).map(|rival| Digest::of(&[rival])).collect();
        let attempts = rivals.iter().map(|digest| registry.promote(digest, None));
        let results = futures::future::join_all(attempts).await;
        let winners: Vec<_> = (0..8).filter(|&rival| results[rival].is_ok()).collect();
        let current = registry.head().await.unwrap().unwrap().digest.unwrap();
        assert!(matches!(winners[..], [winner] if rivals[winner] == current));
    }

    #[tokio::test]
    async fn an_altered_version_is_neither_served_nor_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let registry = registry(&folder);
        let digest = registry.add("abc".into()).await.unwrap();
        assert!(digest.to_string().starts_with("sha256:ba7816bf8f01cfea"));
        std::fs::write(folder.path().join(registry.version_path(&digest)), "abd").unwrap();
        for refusal in [
            registry.fetch(&digest).await.unwrap_err(),
            registry.add("abc".into()).await.unwrap_err(),
        ] {
            assert!(refusal.to_string().contains("wrong checksum"), "{refusal}");
        }
    }
}
