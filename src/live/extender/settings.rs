//! The config file's `extender` section.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::Deserialize;

use crate::live::index::scope::{LabelSelector, Scope};
use crate::live::runtime::setting::section;
use crate::live::runtime::tls::TlsFiles;

#[derive(Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub listen: SocketAddr,
    tls: Option<Tls>,
    allow_plaintext: bool,
    pub mode: Mode,
    #[serde(deserialize_with = "section")]
    namespace_selector: LabelSelector,
    #[serde(deserialize_with = "section")]
    pod_selector: LabelSelector,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Tls {
    cert_file: PathBuf,
    key_file: PathBuf,
    client_ca_file: PathBuf,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Active,
    /// Ranks every pod, tells the scheduler nothing, and compares its choice afterwards.
    Shadow,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8888).into(),
            tls: None,
            allow_plaintext: false,
            mode: Mode::Active,
            namespace_selector: LabelSelector::default(),
            pod_selector: LabelSelector::default(),
        }
    }
}

impl Settings {
    pub fn tls(&self) -> Option<TlsFiles> {
        let tls = self.tls.as_ref()?;
        Some(TlsFiles {
            certificate: tls.cert_file.clone(),
            key: tls.key_file.clone(),
            client_ca: Some(tls.client_ca_file.clone()),
        })
    }

    /// Whoever reaches the port can bind any pending pod to any node.
    pub fn is_exposed(&self) -> bool {
        !self.listen.ip().is_loopback() && self.tls.is_none() && !self.allow_plaintext
    }

    pub fn scope(&self) -> Scope {
        Scope::new(&self.namespace_selector, &self.pod_selector)
    }
}
