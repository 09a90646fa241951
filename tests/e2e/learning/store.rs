//! A server that follows a model store in a folder: what it refuses, pins and drift.

use sha2::Digest as _;

use super::external_model::ExternalModel;
use super::*;

const REFUSALS: &str = r#"trimtab_model_swaps_total{outcome="refused"}"#;

/// Promotes a file as docs/reference/models.md lays the store out, without the checks of `trimtab model`.
pub fn write_version(user: &User, named_after: &[u8], content: &[u8]) -> Result<()> {
    let sum = sha2::Sha256::digest(named_after);
    let hex: String = sum.iter().map(|byte| format!("{byte:02x}")).collect();
    user.write(&format!("models/placement/versions/{hex}.onnx"), content)?;
    let last = files(&user.path("models/placement/log")).len();
    let entry = json!({"number": last + 1, "at": "2026-01-01T00:00:00Z", "action": "promote", "digest": format!("sha256:{hex}"), "backTo": last});
    user.write("entry", entry.to_string())?;
    Ok(fs::rename(
        user.path("entry"),
        user.path(&format!("models/placement/log/{:08}.json", last + 1)),
    )?)
}

#[tokio::test]
async fn a_model_from_elsewhere_is_swapped_in_and_unsound_ones_leave_it_in_place() -> Result<()> {
    let sandbox = cluster(&[("hot", 8.0), ("cool", 1.0)]).await?;
    let user = User::of(&sandbox).await?;
    let settings = |model: Value| {
        let mut settings = json!({"usage": {"interval": "200ms"}, "rebalancer": {"policy": "ppo"}, "scaling": {"mode": "recommend"}, "model": model});
        settings["model"]["store"] = json!(user.path("models"));
        settings["model"]["pollInterval"] = json!("100ms");
        settings
    };
    let mut trimtab = user.serve(&sandbox, &settings(json!({}))).await?;
    let ranking =
        async |trimtab: &Trimtab| scores(trimtab, &small("probe"), &["hot", "cool"]).await;
    assert_eq!(ranking(&trimtab).await?, [0, 10]);

    // Its reward cares nothing for load, which shows in the scores.
    user.write(
        "careless.onnx",
        ExternalModel::with_metadata("trimtab.reward", "0,1,0").onnx(),
    )?;
    assert!(
        user.run("model check careless.onnx")
            .await?
            .contains("ONNX Runtime only")
    );
    let careless = digest_in(
        &user
            .run("model promote careless.onnx --store models")
            .await?,
    );
    wait_for_model(&trimtab, &careless).await?;
    assert!(ranking(&trimtab).await?[0] > 5);

    let sound = || ExternalModel::default();
    let unsound = [
        (
            ExternalModel {
                schema: "99",
                ..sound()
            },
            "schema is 99",
        ),
        (
            ExternalModel {
                width: 17,
                ..sound()
            },
            "wrong shape",
        ),
        (
            ExternalModel {
                operator: "Sqrt",
                ..sound()
            },
            "not finite",
        ),
        (sound(), "wrong checksum"),
    ];
    for (count, (model, cause)) in (1..).map(f64::from).zip(unsound) {
        let onnx = model.onnx();
        if cause == "wrong checksum" {
            write_version(&user, b"another file", &onnx)?;
        } else {
            user.write("unsound.onnx", &onnx)?;
            user.is_refused("model promote unsound.onnx --store models", cause)
                .await?;
            write_version(&user, &onnx, &onnx)?;
        }
        wait_for_value(&trimtab, REFUSALS, count).await?;
        assert!(trimtab.log().contains(cause), "{}", trimtab.log());
        wait_for_model(&trimtab, &careless).await?;
    }
    assert_eq!(trimtab.metric("trimtab_model_refused").await?, 1.0);
    trimtab.restart().await?;
    wait_for_model(&trimtab, &careless).await?;

    // No feature of a calm cluster is above 1.
    user.write(
        "narrow.onnx",
        ExternalModel::with_metadata("trimtab.ranges", json!(vec![[1, 2]; 18])).onnx(),
    )?;
    let narrow = digest_in(&user.run("model add narrow.onnx --store models").await?);
    let pinned = user
        .serve(&sandbox, &settings(json!({"digest": narrow})))
        .await?;
    wait_for_model(&pinned, &narrow).await?;
    wait_for_value(&pinned, "trimtab_model_drift", 1.0).await?;
    assert_eq!(trimtab.metric("trimtab_model_drift").await?, 0.0);

    let ppo = concat!(env!("CARGO_MANIFEST_DIR"), "/onnx/migration.onnx");
    fs::copy(ppo, user.path("ppo.onnx"))?;
    user.run("model promote ppo.onnx --store models").await?;
    user.run(&format!(
        "model promote {} --store models",
        &careless[7..15]
    ))
    .await?;
    let swapped = r#"trimtab_model_swaps_total{kind="migration",outcome="swapped"}"#;
    wait_for_value(&pinned, swapped, 1.0).await?;
    wait_for_value(&trimtab, "trimtab_model_refused", 0.0).await?;
    wait_for_model(&pinned, &narrow).await?;

    let actor = concat!(env!("CARGO_MANIFEST_DIR"), "/onnx/scaling-independent.onnx");
    fs::copy(actor, user.path("actor.onnx"))?;
    let swapped = r#"trimtab_model_swaps_total{kind="scaling",outcome="swapped"}"#;
    user.run("model promote actor.onnx --store models").await?;
    wait_for_value(&trimtab, swapped, 1.0).await?;
    user.run("model rollback --kind scaling --store models")
        .await?;
    wait_for_value(&trimtab, swapped, 2.0).await?;

    // The version before is the one with the wrong checksum.
    user.is_refused("model rollback --store models", "wrong checksum")
        .await?;
    user.run("model rollback --store models --force").await?;

    user.run("model promote careless.onnx --store other")
        .await?;
    let lost = user.path("lost.onnx").display().to_string();
    let model = json!({"path": lost, "store": user.path("other"), "pollInterval": "100ms"});
    let bereft = user.serve(&sandbox, &json!({"model": model})).await?;
    wait_for_model(&bereft, &careless).await?;
    user.run("model rollback --store other").await?;
    wait_for_model(&bereft, &lost).await?;
    assert_eq!(ranking(&bereft).await?, [0, 10]);

    let alone = json!({"model": {"path": user.path("careless.onnx"), "digest": narrow}});
    let mismatched = user.serve(&sandbox, &alone).await?;
    assert!(
        mismatched.log().contains("but the config pins"),
        "{}",
        mismatched.log()
    );
    assert_eq!(ranking(&mismatched).await?, [0, 10]);
    Ok(())
}
