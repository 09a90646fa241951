//! The checksum by which a version of a model is known.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

const ALGORITHM: &str = "sha256:";
const MIN_PREFIX: usize = 6;

/// A file's SHA-256, written as `sha256:` and 64 hex digits.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(content: &[u8]) -> Self {
        let sum = Sha256::digest(content);
        Self(sum.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    pub(super) fn hex(&self) -> &str {
        &self.0
    }

    pub(super) fn has_prefix(&self, start: &str) -> bool {
        let start = hex_digits(start);
        start.len() >= MIN_PREFIX && self.0.starts_with(&start)
    }
}

fn hex_digits(text: &str) -> String {
    let text = text.trim().to_ascii_lowercase();
    text.strip_prefix(ALGORITHM).unwrap_or(&text).to_owned()
}

impl FromStr for Digest {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let hex = hex_digits(text);
        ensure!(
            hex.len() == 64 && hex.bytes().all(|digit| digit.is_ascii_hexdigit()),
            "expected a digest: sha256: and 64 hex digits"
        );
        Ok(Self(hex))
    }
}

impl TryFrom<String> for Digest {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{ALGORITHM}{}", self.0)
    }
}
