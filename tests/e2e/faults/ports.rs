//! Slow clients, floods, and bodies that are too large or too deep, on each port.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use futures::future::try_join_all;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, setrlimit};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use trimtab::sandbox::Port;

use super::*;
use crate::tls::{client, issue};

const MAX_CONNECTIONS: usize = 512;
const MIB: usize = 1 << 20;

fn head(path: &str, length: usize) -> String {
    format!(
        "POST {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n"
    )
}

fn request(path: &str, body: &str) -> String {
    head(path, body.len()) + body
}

fn closed(port: &str, reason: &str) -> String {
    format!(r#"trimtab_connections_closed_total{{port="{port}",reason="{reason}"}}"#)
}

/// Sends text as it is, over TLS if there is a CA to trust, and returns all that comes back.
async fn exchange(address: SocketAddr, ca: Option<&Path>, text: String) -> Result<String> {
    fn send_and_read(mut stream: impl Read + Write, text: &str) -> String {
        // A refusal may come, and the connection close, before all is sent.
        let _ = stream.write_all(text.as_bytes());
        let mut reply = Vec::new();
        let _ = stream.read_to_end(&mut reply);
        String::from_utf8_lossy(&reply).into_owned()
    }
    let ca = ca.map(CertificateDer::from_pem_file).transpose()?;
    let blocking = move || {
        let socket = std::net::TcpStream::connect(address)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        let Some(ca) = ca else {
            return Ok(send_and_read(socket, &text));
        };
        let mut roots = rustls::RootCertStore::empty();
        roots.add(ca)?;
        let crypto = CryptoProvider::get_default()
            .context("no provider")?
            .clone();
        let config = rustls::ClientConfig::builder_with_provider(crypto)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let session = rustls::ClientConnection::new(Arc::new(config), address.ip().into())?;
        Ok(send_and_read(
            rustls::StreamOwned::new(session, socket),
            &text,
        ))
    };
    tokio::task::spawn_blocking(blocking).await?
}

/// Clients that each send `opening` and then nothing.
struct ConnectionFlood<'a> {
    size: usize,
    opening: &'a [u8],
    /// How many of them a port at its limit keeps.
    kept: RangeInclusive<usize>,
}

impl<'a> ConnectionFlood<'a> {
    fn filling(opening: &'a [u8]) -> Self {
        Self {
            size: MAX_CONNECTIONS + 50,
            opening,
            kept: MAX_CONNECTIONS - 20..=MAX_CONNECTIONS,
        }
    }

    /// Runs `check` with the crowd on the port. On a slow machine the crowd can time out first, and
    /// then the check has shown nothing and is made again.
    async fn during(
        &self,
        address: SocketAddr,
        check: impl AsyncFn(usize) -> Result<()>,
    ) -> Result<Vec<TcpStream>> {
        let is_waiting =
            |socket: &&TcpStream| rustix::io::read(socket, &mut [0]) == Err(Errno::AGAIN);
        let mut left = Vec::new();
        for attempt in 0..5 {
            let mut sockets = Vec::new();
            for _ in 0..self.size {
                let mut socket = TcpStream::connect(address).await?;
                // It may be closed before all is sent.
                let _ = socket.write_all(self.opening).await;
                sockets.push(socket);
            }
            check(attempt).await?;
            left.push(sockets.iter().filter(is_waiting).count());
            if self.kept.contains(&left[attempt]) {
                return Ok(sockets);
            }
        }
        anyhow::bail!("{address} kept {left:?} clients, and not {:?}", self.kept)
    }
}

#[tokio::test]
async fn no_client_can_hold_or_fill_a_port() -> Result<()> {
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    setrlimit(Resource::Nofile, descriptors)?;
    let harness = Harness::start(cluster(&[("hot", 8.5), ("cool", 1.5)]).await?, "").await?;
    let (folder, webhook_port) = (tempfile::tempdir()?, Port::reserve()?);
    let file = |name: &str| folder.path().join(name);
    let identity = issue(folder.path())?;
    let settings = json!({
        "extender": {"tls": {"certFile": file("tls.crt"), "keyFile": file("tls.key"), "clientCaFile": file("ca.crt")}},
        "webhook": {"listen": webhook_port.addr(), "certFile": file("tls.crt"), "keyFile": file("tls.key")},
        "secondScheduler": {},
    });
    let (plain, secure) = (
        &harness.trimtab,
        &harness
            .sandbox
            .start_trimtab(binary(), &settings.to_string())
            .await?,
    );
    let (extender, admin, webhook, ca) = (
        plain.extender_addr(),
        plain.admin_addr(),
        webhook_port.addr(),
        file("ca.crt"),
    );
    let to_extender = async |text| exchange(extender, None, text).await;
    let to_webhook = async |text| exchange(webhook, Some(&ca), text).await;
    let expect = |reply: String, status: u16, text: &str| {
        let fits = reply.starts_with(&format!("HTTP/1.1 {status}")) && reply.contains(text);
        assert!(
            fits && reply.len() < 2048,
            "expected {status} {text}, got {reply:.500}"
        );
    };
    let review = |object: &str| {
        request(
            "/mutate",
            &format!(r#"{{"request": {{"uid": "1", "object": {object}}}}}"#),
        )
    };
    let filter = |pod: &str| {
        request(
            "/filter",
            &format!(r#"{{"Pod": {pod}, "NodeNames": ["cool"]}}"#),
        )
    };

    let at_rest = plain.peak_memory()?;

    // Each port in turn is full of clients that never finish a head or a handshake.
    let steers = async |attempt| {
        harness
            .wait_until_steered(&format!("crowded-{attempt}"))
            .await
    };
    let answers_probes = async |_| {
        for probe in ["healthz", "readyz"] {
            let text = format!("GET /{probe} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n");
            expect(exchange(admin, None, text).await?, 200, "ok");
        }
        Ok(())
    };
    let filters = async |_| {
        let call = client(folder.path(), Some(&identity))?
            .post(format!("https://{}/filter", secure.extender_addr()));
        call.json(&json!({"Pod": small("web").pod()?, "NodeNames": ["cool"]}))
            .send()
            .await?
            .error_for_status()?;
        Ok(())
    };
    let admits = async |_| {
        expect(to_webhook(review("{}")).await?, 200, r#""allowed":true"#);
        Ok(())
    };
    let mut crowds = [
        ConnectionFlood::filling(b"POST /filter HT")
            .during(extender, steers)
            .await?,
        ConnectionFlood::filling(b"GET /healthz HTTP/1.1\r\nHo")
            .during(admin, answers_probes)
            .await?,
        ConnectionFlood::filling(b"\x16\x03")
            .during(secure.extender_addr(), filters)
            .await?,
        ConnectionFlood::filling(b"")
            .during(webhook, admits)
            .await?,
    ];
    for (trimtab, port) in [
        (plain, "extender"),
        (plain, "admin"),
        (secure, "extender"),
        (secure, "webhook"),
    ] {
        wait_for_metric(trimtab, &closed(port, "crowded"), |count| count >= 50.0).await?;
    }

    let slow_bodies = async {
        let replies = tokio::try_join!(
            to_extender(head("/filter", 9) + "{"),
            to_webhook(head("/mutate", 9) + "{")
        )?;
        for reply in <[_; 2]>::from(replies) {
            expect(reply, 408, "within 10s");
        }
        anyhow::Ok(())
    };
    let refusals = async {
        let long_head = format!("GET /healthz HTTP/1.1\r\nCookie: {}", "x".repeat(64 << 10));
        expect(exchange(admin, None, long_head).await?, 431, "");
        expect(
            to_webhook(head("/mutate", 8 * MIB + 1)).await?,
            413,
            "limit of 8 MiB",
        );
        let chunked = "POST /mutate HTTP/1.1\r\nHost: x\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n800001\r\n";
        expect(
            to_webhook(chunked.to_owned() + &" ".repeat(8 * MIB + 1)).await?,
            413,
            "limit of 8 MiB",
        );

        let nested = "[".repeat(100_000) + &"]".repeat(100_000);
        let deep = format!(r#"{{"metadata": {{"managedFields": [{{"fieldsV1": {nested}}}]}}}}"#);
        // 900 kB as text, and over half a gigabyte as a Pod.
        let swelling = format!(
            r#"{{"spec": {{"containers": [{}{{}}]}}}}"#,
            "{},".repeat(300_000)
        );
        let quotable = json!({"spec": {"priority": "x".repeat(100_000)}}).to_string();
        for (pod, cause) in [
            (deep, "recursion limit"),
            (swelling, "20000 JSON objects"),
            (quotable, "invalid type"),
        ] {
            expect(to_extender(filter(&pod)).await?, 400, cause);
            expect(to_webhook(review(&pod)).await?, 200, r#""allowed":true"#);
        }
        expect(
            to_webhook(request("/mutate", &nested)).await?,
            400,
            "malformed",
        );

        let flood = (0..16).map(async |_| {
            for _ in 0..25 {
                expect(
                    to_extender(request("/prioritize", "nonsense")).await?,
                    400,
                    "malformed",
                );
            }
            anyhow::Ok(())
        });
        tokio::try_join!(try_join_all(flood), harness.wait_until_steered("flooded"))?;
        assert!(plain.log().matches("refused a request").count() < 100);
        Ok(())
    };
    tokio::try_join!(slow_bodies, refusals)?;
    let dismissals = crowds
        .iter_mut()
        .flatten()
        .map(async |socket| _ = socket.read(&mut [0]).await);
    tokio::time::timeout(TIMEOUT, futures::future::join_all(dismissals)).await?;
    assert!(plain.metric(&closed("admin", "silent")).await? > 0.0);

    // The port keeps the largest of these bodies, and 32 MiB beside it.
    let opening = head("/filter", 128 * MIB) + &" ".repeat(10 * MIB);
    let hoarders = ConnectionFlood {
        size: 40,
        opening: opening.as_bytes(),
        kept: 3..=4,
    };
    let steers = async |attempt| {
        harness
            .wait_until_steered(&format!("hoarded-{attempt}"))
            .await
    };
    hoarders.during(extender, steers).await?;
    wait_for_metric(plain, &closed("extender", "memory"), |count| count >= 8.0).await?;
    // Of the 400 MiB that were sent. The allocator keeps some of what is freed.
    let grown = (plain.peak_memory()? - at_rest) / MIB;
    println!("the peak of resident memory grew by {grown} MiB");
    assert!(grown < 250);
    assert!(!plain.log().contains("panicked") && !secure.log().contains("panicked"));
    Ok(())
}
