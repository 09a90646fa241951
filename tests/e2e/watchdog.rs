//! A server whose extender hangs exits, and no client can bring that about.

use std::io::{self, BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::harness::*;

/// Longer than the watchdog takes to find a hang on an idle machine.
const LONG: Duration = Duration::from_secs(18);

#[tokio::test]
async fn a_server_whose_extender_blocks_on_a_full_log_exits() -> Result<()> {
    let sandbox = cluster(&[("a", 1.0)]).await?;
    let config = sandbox.dir().join("blocked.yaml");
    let any_port = json!({"listen": "127.0.0.1:0"});
    std::fs::write(
        &config,
        json!({"extender": any_port, "admin": any_port}).to_string(),
    )?;
    let (log, mut writer) = io::pipe()?;
    let mut server = Command::new(binary())
        .args(["serve", "--config"])
        .arg(config)
        .env("KUBECONFIG", sandbox.kubeconfig())
        .stdout(Stdio::null())
        .stderr(writer.try_clone()?)
        .kill_on_drop(true)
        .spawn()?;
    let read_address = move || {
        let mut lines = BufReader::new(log).lines();
        let address = lines.find_map(|line| {
            let line: Value = serde_json::from_str(&line.ok()?).ok()?;
            Some(line["extender"].as_str()?.to_owned())
        });
        (address, lines)
    };
    let (address, _unread) = timeout(TIMEOUT, tokio::task::spawn_blocking(read_address)).await??;
    let address = address.context("it did not start")?;
    std::thread::spawn(move || writer.write_all(&vec![b'\n'; 4 << 20]));

    // Each malformed request blocks a thread, on the log or on the lock of the one that logs.
    let mut connections = Vec::new();
    for _ in 0..4 {
        sleep(Duration::from_millis(600)).await;
        let mut connection = TcpStream::connect(&address).await?;
        connection
            .write_all(b"POST /filter HTTP/1.1\r\nContent-Length: 1\r\n\r\n?")
            .await?;
        connections.push(connection);
    }
    assert_eq!(timeout(5 * TIMEOUT, server.wait()).await??.code(), Some(1));
    Ok(())
}

#[tokio::test]
async fn clients_that_stall_and_fill_the_port_do_not_end_the_server() -> Result<()> {
    let sandbox = cluster(&[("hot", 8.0), ("cool", 1.0)]).await?;
    let trimtab = sandbox.start_trimtab(binary(), FAST_POLLING).await?;
    for _ in 0..3 {
        let mut stalled = Vec::new();
        for _ in 0..600 {
            let mut connection = TcpStream::connect(trimtab.extender_addr()).await?;
            _ = connection
                .write_all(b"POST /filter HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
                .await;
            stalled.push(connection);
        }
        sleep(LONG / 3).await;
    }
    assert_eq!(
        scores(&trimtab, &small("probe"), &["hot", "cool"]).await?,
        [0, 10]
    );
    Ok(())
}
