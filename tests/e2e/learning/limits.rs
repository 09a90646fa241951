//! A model's limits on time and memory, in commands and in the server, and where its engine comes from.

use std::time::Duration;

use tokio::time::sleep;

use super::external_model::{ExternalModel, field};
use super::hostile_model::{ENDLESS, When, Work, external_tensors, hostile};
use super::store::write_version;
use super::*;

const TIME: &str = "limit of CPU time";
const MEMORY: &str = "limit of memory (256 MiB)";
const DROPS: &str = r#"trimtab_model_swaps_total{kind="placement",outcome="dropped"}"#;
const BY_MODEL: &str = r#"trimtab_decisions_total{policy="model"}"#;
const NODES: [(&str, f64); 3] = [("hot", 8.0), ("warm", 5.0), ("cool", 1.0)];
/// The first call for three nodes has this many rows, which no trial has.
const IN_USE: When = When::Rows(6);

async fn check_is_refused(user: &User, onnx: &[u8], cause: &str) -> Result<()> {
    user.write("model.onnx", onnx)?;
    user.is_refused("model check model.onnx", cause).await
}

async fn follow_store(user: &User, sandbox: &Sandbox) -> Result<Trimtab> {
    let model = json!({"store": user.path("models"), "pollInterval": "100ms"});
    let settings = json!({"usage": {"interval": "200ms"}, "model": model});
    let trimtab = user.serve(sandbox, &settings).await?;
    wait_for_value(&trimtab, FRESH, 3.0).await?;
    Ok(trimtab)
}

async fn promote(user: &User, trimtab: &Trimtab, onnx: &[u8]) -> Result<String> {
    user.write("new.onnx", onnx)?;
    let digest = digest_in(&user.run("model promote new.onnx --store models").await?);
    wait_for_model(trimtab, &digest).await?;
    Ok(digest)
}

async fn assert_ranks(trimtab: &Trimtab) -> Result<()> {
    let scores = scores(trimtab, &small("probe"), &NODES.map(|(name, _)| name)).await?;
    ensure!(scores[0] < scores[2], "{scores:?}");
    Ok(())
}

async fn wait_until_the_model_ranks(trimtab: &Trimtab) -> Result<()> {
    let before = trimtab.metric(BY_MODEL).await?;
    wait_until("the model ranks", TIMEOUT, async || {
        assert_ranks(trimtab).await?;
        Ok(trimtab.metric(BY_MODEL).await? > before)
    })
    .await
}

#[tokio::test]
async fn check_refuses_a_model_that_overruns_and_accepts_the_same_operators_within_the_limits()
-> Result<()> {
    let user = User::new()?;
    for (kind, work, when, cause) in [
        ("placement", ENDLESS, When::Always, TIME),
        ("migration", ENDLESS, When::Rows(1), TIME),
        ("placement", Work::Pool, When::Always, TIME),
        ("placement", Work::Allocate(1100), When::Always, MEMORY),
        ("placement", Work::Allocate(1100), When::Rows(1024), MEMORY),
        (
            "migration",
            Work::Allocate(300),
            When::InputAbove(9.0),
            MEMORY,
        ),
    ] {
        check_is_refused(&user, &hostile(kind, work, when), cause).await?;
    }
    for work in [Work::Loop(100), Work::Allocate(64)] {
        user.write("model.onnx", hostile("placement", work, When::Always))?;
        user.run("model check model.onnx").await?;
    }
    Ok(())
}

#[tokio::test]
async fn check_refuses_external_data_anywhere_and_a_graph_that_explodes_when_decoded() -> Result<()>
{
    let user = User::new()?;
    let sound = ExternalModel::default().onnx();
    for addition in external_tensors() {
        check_is_refused(&user, &[&sound[..], &addition].concat(), "external data").await?;
    }
    let empty_nodes = field(7, field(1, "").repeat(7 << 20));
    check_is_refused(&user, &[sound, empty_nodes].concat(), "250000 fields").await
}

#[tokio::test]
async fn other_commands_hold_every_kind_of_model_to_the_limits() -> Result<()> {
    let user = User::new()?;
    let simulate = "simulate --scenario small.yaml --seeds 1";
    user.write("small.yaml", "{nodes: 6, history: 1h, scored: 12h}")?;
    for (kind, command) in [
        ("placement", format!("{simulate} --policy trimtab --model")),
        ("placement", "model add --store models".into()),
        ("placement", "train migration --out out.onnx --model".into()),
        (
            "scaling",
            "simulate-scaling --seeds 1 --policy trimtab --model".into(),
        ),
    ] {
        user.write(
            "big.onnx",
            hostile(kind, Work::Allocate(1100), When::Rows(1)),
        )?;
        user.is_refused(&format!("{command} big.onnx"), MEMORY)
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_model_that_overruns_in_use_is_dropped_and_the_store_still_takes_effect() -> Result<()> {
    let sandbox = cluster(&NODES).await?;
    let user = User::of(&sandbox).await?;
    let trimtab = follow_store(&user, &sandbox).await?;

    let cases = [(ENDLESS, TIME), (Work::Allocate(1100), MEMORY)];
    let mut digests = Vec::new();
    for (drops, (work, cause)) in (1..).map(f64::from).zip(cases) {
        digests.push(promote(&user, &trimtab, &hostile("placement", work, IN_USE)).await?);
        for _ in 0..3 {
            assert_ranks(&trimtab).await?;
        }
        wait_for_value(&trimtab, DROPS, drops).await?;
        wait_for_value(&trimtab, r#"trimtab_model_info{engine="none"}"#, 1.0).await?;
        assert_ranks(&trimtab).await?;
        let found = finding(&trimtab, "model").await?;
        assert_eq!(found["verdict"], "fail");
        assert!(found["detail"].to_string().contains(cause), "{found}");
    }
    assert_eq!(trimtab.metric(BY_MODEL).await?, 0.0);

    user.run("model rollback --store models").await?;
    wait_for_model(&trimtab, &digests[0]).await?;
    // This rollback comes while the model hangs.
    assert_ranks(&trimtab).await?;
    user.run("model rollback --store models").await?;
    wait_for_model(&trimtab, "embedded").await?;
    wait_until_the_model_ranks(&trimtab).await?;
    assert_eq!(finding(&trimtab, "model").await?["verdict"], "ok");

    let unchecked = hostile("placement", ENDLESS, When::Always);
    write_version(&user, &unchecked, &unchecked)?;
    wait_for_value(&trimtab, "trimtab_model_refused", 1.0).await?;
    wait_until_the_model_ranks(&trimtab).await?;
    assert!(trimtab.peak_memory()? < 512 << 20);

    let path = user.path("unchecked.onnx");
    fs::write(&path, unchecked)?;
    let configured = user
        .serve(&sandbox, &json!({"model": {"path": path}}))
        .await?;
    let found = finding(&configured, "model").await?;
    assert!(found["detail"].to_string().contains(TIME), "{found}");
    Ok(())
}

#[tokio::test]
async fn suspending_the_server_neither_drops_its_model_nor_ends_it() -> Result<()> {
    let sandbox = cluster(&NODES).await?;
    let user = User::of(&sandbox).await?;
    let trimtab = follow_store(&user, &sandbox).await?;
    // The model takes some milliseconds, so that the signal can come during its call.
    promote(
        &user,
        &trimtab,
        &hostile("placement", Work::Loop(3000), IN_USE),
    )
    .await?;

    // The last pause is longer than the watchdog takes to find a hang.
    for (head_start, pause) in [(2, 500), (4, 500), (8, 500), (6, 18_000)] {
        next_sample(&trimtab).await?;
        let interrupt = async {
            sleep(Duration::from_millis(head_start)).await;
            trimtab.suspend()?;
            sleep(Duration::from_millis(pause)).await;
            trimtab.resume()
        };
        tokio::try_join!(assert_ranks(&trimtab), interrupt)?;
    }
    sleep(Duration::from_secs(3)).await;
    wait_until_the_model_ranks(&trimtab).await?;
    assert_eq!(trimtab.metric(DROPS).await?, 0.0);
    Ok(())
}

#[tokio::test]
async fn onnx_runtime_is_never_loaded_from_the_current_folder() -> Result<()> {
    let mut user = User::new()?;
    user.write("model.onnx", ExternalModel::default().onnx())?;
    for folder in [".tools/lib", "."] {
        user.write(&format!("{folder}/libonnxruntime.so"), "not a library")?;
    }
    for variable in [
        ("TRIMTAB_TOOLS", ""),
        ("TRIMTAB_TOOLS", ".tools"),
        ("LD_LIBRARY_PATH", ":"),
    ] {
        user.env = vec![(variable.0, variable.1.into())];
        // The loader logs every file that it tries.
        let mut command = user.command("model check model.onnx");
        command
            .env("LD_DEBUG", "libs")
            .env("LD_DEBUG_OUTPUT", user.path("loader/log"));
        fs::create_dir_all(user.path("loader"))?;
        let stderr = String::from_utf8(command.output().await?.stderr)?;
        assert!(!stderr.contains(".tools"), "{stderr}");
        for log in files(&user.path("loader")) {
            assert!(!fs::read_to_string(log)?.contains("trying file=libonnxruntime.so"));
        }
    }
    Ok(())
}
