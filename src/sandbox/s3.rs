//! A real S3 server, SeaweedFS, on loopback and with fixed keys. It needs no control plane.

use anyhow::Result;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ObjectStoreExt, RetryConfig};
use serde_json::json;

use super::port::Port;
use super::scratch::{ScratchDir, write_file};
use super::{Process, tools};

const KEY_ID: &str = "sandbox";
const SECRET: &str = "sandbox-secret";
const LISTENERS: [&str; 4] = ["s3", "master", "volume", "filer"];

/// Dropping it stops it.
pub struct S3 {
    process: Process,
    _scratch: ScratchDir,
    endpoint: String,
    client: AmazonS3,
}

impl S3 {
    pub const BUCKET: &str = "trimtab";

    /// Returns once [`Self::BUCKET`] takes objects.
    pub async fn start() -> Result<Self> {
        crate::live::runtime::tls::install_crypto();
        let scratch = ScratchDir::create()?;
        let folder = scratch.path();
        let keys = json!({"identities": [{
            "name": KEY_ID,
            "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }]});
        let keys = write_file(folder, "keys.json", &keys.to_string())?;

        let mut command = tools::command("weed")?;
        command
            .current_dir(folder)
            .env("HOME", folder)
            .env("TMPDIR", folder);
        command.args([
            "-logtostderr",
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
        ]);
        command.args([
            "-master.telemetry=false",
            "-master.telemetry.url=",
            "-master.peers=none",
        ]);
        command.args([
            "-master.volumeSizeLimitMB=64",
            "-volume.max=32",
            "-volume.minFreeSpace=0",
        ]);
        command.args(["-s3", "-s3.port.iceberg=0", "-s3.iam=false"]);
        command.args(["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]);
        command.arg(format!("-s3.config={}", keys.display()));
        let mut ports = Vec::new();
        for flag in LISTENERS
            .into_iter()
            .flat_map(|it| [format!("{it}.port"), format!("{it}.port.grpc")])
        {
            let port = Port::reserve()?;
            command.arg(format!("-{flag}={}", port.addr().port()));
            ports.push(port);
        }

        let endpoint = format!("http://{}", ports[0].addr());
        let client = AmazonS3Builder::new()
            .with_endpoint(&endpoint)
            .with_allow_http(true)
            .with_bucket_name(Self::BUCKET)
            .with_access_key_id(KEY_ID)
            .with_secret_access_key(SECRET)
            .with_retry(RetryConfig {
                max_retries: 0,
                ..RetryConfig::default()
            })
            .build()?;
        let process = Process::spawn("weed", command, folder, ports)?;
        // An administrator's first object makes the bucket.
        let put = async || {
            Ok(client
                .put(&"ready".into(), "yes".into())
                .await
                .map(|_| true)?)
        };
        process.wait_ready(put).await?;
        Ok(Self {
            process,
            _scratch: scratch,
            endpoint,
            client,
        })
    }

    /// The variables that point an S3 client at it.
    pub fn env(&self) -> [(&'static str, &str); 4] {
        [
            ("AWS_ENDPOINT_URL", &self.endpoint),
            ("AWS_ENDPOINT_URL_S3", &self.endpoint),
            ("AWS_ACCESS_KEY_ID", KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
        ]
    }

    /// Writes an object directly, bypassing trimtab.
    pub async fn put(&self, key: &str, content: Vec<u8>) -> Result<()> {
        Ok(self
            .client
            .put(&key.into(), content.into())
            .await
            .map(drop)?)
    }

    /// Kills it: connections are refused from here on.
    pub fn stop(&mut self) {
        self.process.kill();
    }
}
