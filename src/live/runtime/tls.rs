//! TLS whose certificates are read again when their files change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use metrics::counter;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tracing::info;

use super::log::RateLimitedLog;

const RELOAD_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// If given, callers must show a certificate that it signed.
    pub client_ca: Option<PathBuf>,
}

#[derive(PartialEq)]
struct Pems {
    certificate: Vec<u8>,
    key: Vec<u8>,
    client_ca: Option<Vec<u8>>,
}

impl TlsFiles {
    fn read(&self) -> Result<Pems> {
        let read = |key: &str, path: &Path| {
            std::fs::read(path).with_context(|| format!("{key}: {}", path.display()))
        };
        Ok(Pems {
            certificate: read("certFile", &self.certificate)?,
            key: read("keyFile", &self.key)?,
            client_ca: self
                .client_ca
                .as_ref()
                .map(|path| read("clientCaFile", path))
                .transpose()?,
        })
    }
}

impl Pems {
    fn config(&self) -> Result<Arc<ServerConfig>> {
        let certificates = |pem: &[u8]| {
            let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
            ensure!(!all.is_empty(), "it holds no PEM certificate");
            Ok(all)
        };
        let verifier = match &self.client_ca {
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                certificates(pem)
                    .context("clientCaFile")?
                    .into_iter()
                    .try_for_each(|root| roots.add(root))
                    .context("clientCaFile")?;
                WebPkiClientVerifier::builder_with_provider(roots.into(), crypto().into())
                    .build()?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let chain = certificates(&self.certificate).context("certFile")?;
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .context("keyFile: it holds no PEM private key")?;
        let config = ServerConfig::builder_with_provider(crypto().into())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key);
        Ok(config.context("certFile and keyFile")?.into())
    }
}

pub struct Tls {
    files: TlsFiles,
    in_use: Pems,
    config: RustlsConfig,
}

impl Tls {
    pub fn load(files: TlsFiles) -> Result<Self> {
        let in_use = files.read()?;
        Ok(Self {
            config: RustlsConfig::from_config(in_use.config()?),
            in_use,
            files,
        })
    }

    pub fn acceptor(&self) -> RustlsAcceptor {
        RustlsAcceptor::new(self.config.clone())
    }

    /// Files that do not fit together, as in the middle of a rotation, leave the old ones in use.
    pub async fn follow_files(mut self) {
        let mut log = RateLimitedLog::default();
        loop {
            tokio::time::sleep(RELOAD_EVERY).await;
            let outcome = match self.reload() {
                Ok(false) => continue,
                Ok(true) => {
                    info!(file = %self.files.certificate.display(), "loaded new certificates");
                    "ok"
                }
                Err(cause) => {
                    log.warn(format!("keeping the old certificates: {cause:#}"));
                    "failed"
                }
            };
            counter!("trimtab_certificate_reloads_total", "outcome" => outcome).increment(1);
        }
    }

    fn reload(&mut self) -> Result<bool> {
        let pems = self.files.read()?;
        let changed = pems != self.in_use;
        if changed {
            self.config.reload_from_config(pems.config()?);
            self.in_use = pems;
        }
        Ok(changed)
    }
}

#[expect(
    deprecated,
    reason = "the post-quantum provider, aws-lc, adds minutes to the build"
)]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Chooses the cryptography of every TLS client in the process.
pub fn install_crypto() {
    // An error only says that it is installed already.
    let _ = crypto().install_default();
}
