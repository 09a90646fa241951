//! Bad requests and bad settings get a clear answer.

use std::process::Command;

use anyhow::Result;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use trimtab::sandbox::{Trimtab, Workload};

use crate::harness::*;

async fn assert_refused(
    trimtab: &Trimtab,
    verb: &str,
    body: String,
    status: u16,
    cause: &str,
) -> Result<()> {
    let shown: String = body.chars().take(200).collect();
    let (got, reply) = post(trimtab, verb, body).await?;
    let error = reply["Error"].as_str().unwrap_or_default();
    assert!(
        got == status && error.contains(cause),
        "{verb} {shown} gave {got} {reply}"
    );
    Ok(())
}

#[tokio::test]
async fn the_extender_refuses_what_it_cannot_use_and_keeps_serving() -> Result<()> {
    let sandbox = cluster(&[("hot", 9.5), ("cool", 1.5)]).await?;
    let mut trimtab = sandbox.start_trimtab(binary(), FAST_POLLING).await?;
    let pod = sandbox.create(&small("pending").pod()?).await?;

    for verb in ["filter", "prioritize", "bind"] {
        for body in [
            "".into(),
            "{\"Pod\":".into(),
            "[1]".into(),
            "[".repeat(100_000),
        ] {
            assert_refused(&trimtab, verb, body, 400, "malformed request").await?;
        }
    }
    assert_refused(
        &trimtab,
        "filter",
        json!({"NodeNames": []}).to_string(),
        400,
        "no Pod",
    )
    .await?;
    assert_refused(
        &trimtab,
        "filter",
        json!({"Pod": pod}).to_string(),
        400,
        "neither NodeNames nor Nodes",
    )
    .await?;
    assert_refused(
        &trimtab,
        "filter",
        json!({"Pod": pod, "NodeNames": vec!["n"; 50_001]}).to_string(),
        400,
        "the limit is 50000",
    )
    .await?;
    for quantity in ["1e300", "-1", "lots", "999Pi"] {
        let body = json!({"Pod": Workload::new("absurd").requests(quantity, "1Gi").pod()?, "NodeNames": ["cool"]}).to_string();
        assert_refused(&trimtab, "filter", body.clone(), 200, quantity).await?;
        assert_refused(&trimtab, "prioritize", body, 400, quantity).await?;
    }

    // Refused on its announced length alone, before any of it is sent.
    let mut socket = TcpStream::connect(trimtab.extender_addr()).await?;
    socket.write_all(b"POST /filter HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: 134217729\r\n\r\n").await?;
    let mut reply = String::new();
    socket.read_to_string(&mut reply).await?;
    assert!(
        reply.starts_with("HTTP/1.1 413") && reply.contains("limit of 128 MiB"),
        "{reply}"
    );

    assert_eq!(
        scores(&trimtab, &small("web"), &["ghost", "cool", "hot"]).await?,
        [0, 10, 0]
    );
    let whole =
        |name: String| json!({"metadata": {"name": name}, "fromTheFuture": "x".repeat(25_000)});
    let nodes: Vec<Value> = ["hot".into(), "cool".into()]
        .into_iter()
        .chain((2..5000).map(|n| format!("ghost-{n}")))
        .map(whole)
        .collect();
    let (_, reply) = post(
        &trimtab,
        "filter",
        json!({"Pod": pod, "Nodes": {"items": nodes}, "NodeNames": null}).to_string(),
    )
    .await?;
    assert!(
        reply["Nodes"]["items"].as_array().unwrap()[..] == nodes[1..],
        "nodes must come back unaltered"
    );
    assert_eq!(reply["NodeNames"], Value::Null);
    assert_eq!(
        reply["FailedAndUnresolvableNodes"],
        json!({"hot": "trimtab expects CPU use above 90%"})
    );

    let bind = |name: &str, uid: &str, node: &str| {
        json!({"PodNamespace": "default", "PodName": name, "PodUID": uid, "Node": node}).to_string()
    };
    let uid = pod.uid().unwrap();
    assert_refused(
        &trimtab,
        "bind",
        bind("pending", &uid, "ghost"),
        200,
        "node ghost does not exist",
    )
    .await?;
    assert_refused(
        &trimtab,
        "bind",
        bind("pending", "an-older-pod", "cool"),
        200,
        "an-older-pod",
    )
    .await?;
    assert_refused(
        &trimtab,
        "bind",
        bind("pending?dryRun=All", &uid, "cool"),
        200,
        "PodName is not a valid",
    )
    .await?;
    assert_refused(
        &trimtab,
        "bind",
        bind("absent", &uid, "cool"),
        200,
        "not found",
    )
    .await?;
    assert!(sandbox.placements("app=pending").await?.is_empty());
    assert_eq!(
        post(&trimtab, "bind", bind("pending", &uid, "cool")).await?,
        (200, json!({"Error": ""}))
    );
    assert_eq!(sandbox.placements("app=pending").await?["pending"], "cool");

    // A request that is half sent when SIGTERM comes is still answered.
    let body = json!({"Pod": pod, "NodeNames": ["cool"]}).to_string();
    let mut socket = TcpStream::connect(trimtab.extender_addr()).await?;
    let head = format!(
        "POST /prioritize HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    socket.write_all(head.as_bytes()).await?;
    socket
        .read_exact(&mut [0; b"HTTP/1.1 100 Continue\r\n\r\n".len()])
        .await?;
    let readyz = format!("http://{}/readyz", trimtab.admin_addr());
    let finish = async {
        let http = http_client()?;
        trimtab::sandbox::wait_until("it is unready", TIMEOUT, async || {
            Ok(http.get(&readyz).send().await?.status() == 503)
        })
        .await?;
        socket.write_all(body.as_bytes()).await?;
        let mut reply = String::new();
        socket.read_to_string(&mut reply).await?;
        Ok(reply)
    };
    let (status, reply) = tokio::try_join!(trimtab.terminate(), finish)?;
    assert!(
        status.success() && reply.ends_with(r#"[{"Host":"cool","Score":10}]"#),
        "{status} {reply}"
    );
    assert!(!trimtab.log().contains("panicked"));
    Ok(())
}

#[test]
fn a_bad_config_names_the_file_the_key_and_the_cause() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("my settings.yaml");
    let serve = || {
        let output = Command::new(binary())
            .env_clear()
            .args(["serve", "--config"])
            .arg(&file)
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(
            output.status.code() == Some(2) && message.contains("my settings.yaml"),
            "{message}"
        );
        message
    };
    assert!(serve().contains("No such file"));
    for (text, expected) in [
        (
            "usage:\n  stale: 3m\n",
            "usage.stale: unknown field `stale`",
        ),
        (
            "prometheus: {url: 'https://127.0.0.1:1', caFile: absent.pem}",
            "prometheus.caFile: absent.pem: No such file",
        ),
    ] {
        std::fs::write(&file, text)?;
        assert!(serve().contains(expected), "{}", serve());
    }
    Ok(())
}
