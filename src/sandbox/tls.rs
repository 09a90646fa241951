//! One generated CA, and one certificate that all of a sandbox's servers present.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::metrics_api;
use super::scratch::write_file;

pub(super) struct Identity {
    pub ca_pem: String,
    pub ca_file: PathBuf,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

impl Identity {
    pub fn generate(folder: &Path) -> Result<Self> {
        crate::live::runtime::tls::install_crypto();

        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority
            .distinguished_name
            .push(DnType::CommonName, "trimtab sandbox CA");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let metrics_host = format!("{}.{}.svc", metrics_api::SERVICE, metrics_api::NAMESPACE);
        let key = KeyPair::generate()?;
        let cert = CertificateParams::new(["127.0.0.1".into(), "localhost".into(), metrics_host])?
            .signed_by(&key, &authority)?;

        Ok(Self {
            ca_file: write_file(folder, "ca.crt", &authority.pem())?,
            cert_file: write_file(folder, "server.crt", &cert.pem())?,
            key_file: write_file(folder, "server.key", &key.serialize_pem())?,
            ca_pem: authority.pem(),
        })
    }

    /// The flags that make a Kubernetes component serve on `port` with this certificate.
    pub fn serving_flags(&self, port: u16) -> [String; 4] {
        [
            "--bind-address=127.0.0.1".into(),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={}", self.cert_file.display()),
            format!("--tls-private-key-file={}", self.key_file.display()),
        ]
    }

    /// A client for the sandbox's own servers.
    pub fn http_client(&self) -> Result<reqwest::Client> {
        Ok(reqwest::Client::builder()
            .tls_certs_only([reqwest::Certificate::from_pem(self.ca_pem.as_bytes())?])
            .no_proxy()
            .timeout(Duration::from_secs(30))
            .build()?)
    }
}

/// A bearer token that other users of this machine cannot guess.
pub(super) fn random_token() -> Result<String> {
    let mut bytes = [0; 16];
    let filled = crate::live::runtime::tls::crypto()
        .secure_random
        .fill(&mut bytes);
    filled.map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(format!("{:032x}", u128::from_be_bytes(bytes)))
}
