//! The way over from an HPA: convert it, keep the score beside the real controller, and take over.

use std::process::Stdio;

use anyhow::Result;
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::{Value, json};
use tokio::process::Command;
use trimtab::sandbox::SchedulerSpec;

use super::sample_app::*;
use crate::harness::*;

#[tokio::test]
async fn a_converted_hpa_keeps_its_score_across_a_restart_and_then_takes_over() -> Result<()> {
    let sandbox = cluster(&[("only", 0.5)]).await?;
    install_scaler_crd(&sandbox).await?;
    let _scheduler = sandbox.start_scheduler(SchedulerSpec::stock()).await?;
    // Its three replicas use all that they request. The init container and the stray pod must not count.
    let web = workload("web").uses("100m", "10Mi").replicas(3);
    let mut web = json!(web.deployment()?);
    web["spec"]["template"]["spec"]["initContainers"] =
        json!([{"name": "migrate", "image": "none", "resources": {"requests": {"cpu": "500m"}}}]);
    sandbox.apply(web).await?;
    let stray = workload("stray").uses("1m", "10Mi").on_node("only");
    let mut stray = json!(stray.pod()?);
    stray["metadata"]["labels"]["app"] = "web".into();
    sandbox.apply(stray).await?;
    let behavior =
        json!({"scaleUp": {"policies": [{"type": "Pods", "value": 1, "periodSeconds": 1800}]}});
    sandbox.apply(json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"},
        "spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
            "minReplicas": 3, "maxReplicas": 20, "behavior": behavior,
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 200}}}],
        },
    })).await?;
    let hpa_controller = sandbox.start_hpa_controller()?;

    let mut command = Command::new(env!("CARGO_BIN_EXE_trimtab"));
    command.args(["from-hpa", "web", "--kubeconfig"]);
    let command = command.arg(sandbox.kubeconfig()).stderr(Stdio::inherit());
    let converted: Value = serde_saphyr::from_slice(&command.output().await?.stdout)?;
    assert_eq!(
        converted["spec"]["behavior"]["scaleUp"]["selectPolicy"],
        "Max"
    );
    apply(&sandbox, converted).await?;

    let settings =
        json!({"usage": {"interval": "200ms"}, "scaling": {"mode": "active", "interval": "100ms"}});
    let mut trimtab = start_with_chart_rbac(&sandbox, &settings.to_string()).await?;
    let score = |status: &Value, by: &str, figure: &str| {
        status["comparison"][by][figure].as_f64().unwrap_or(0.0)
    };
    // The HPA is content with three replicas, which are full. The converted policy allows one more.
    let before = status(&sandbox, "web", |it| {
        score(it, "hpa", "shortSeconds") >= 4.0
    })
    .await?;
    assert_eq!(count(&before, "recommendedReplicas"), 4, "{before}");
    assert_eq!(before["learned"]["replicaMillicores"], 100);
    assert!(
        before["message"]
            .as_str()
            .is_some_and(|it| it.contains("peak at 3.")),
        "{before}"
    );
    assert!(
        score(&before, "trimtab", "shortSeconds") < score(&before, "hpa", "shortSeconds")
            && score(&before, "trimtab", "replicaHours") > score(&before, "hpa", "replicaHours"),
        "{before}"
    );
    trimtab.terminate().await?;

    // A rise that the first leader saw on each of the last days, as its status would hold it.
    let scalers = api(&sandbox, "trimtab.dev", "v1alpha1", "ServiceScaler");
    let patch = async |change: Value| {
        let params = PatchParams::default();
        scalers.patch("web", &params, &Patch::Merge(change)).await
    };
    let learned = with_daily_rise(&before["learned"]["state"], 9.0)?;
    let learned = Patch::Merge(json!({"status": {"learned": {"state": learned}}}));
    (scalers.patch_status("web", &PatchParams::default(), &learned)).await?;
    let trimtab = start_with_chart_rbac(&sandbox, &settings.to_string()).await?;
    let after = status(&sandbox, "web", |it| {
        it["message"]
            .as_str()
            .is_some_and(|it| it.contains("peak at 9.0"))
    })
    .await?;
    assert_eq!(after["comparison"]["since"], before["comparison"]["since"]);
    let short = r#"trimtab_scaler_short_seconds{scaler_namespace="default",scaler="web",by="hpa"}"#;
    wait_for_metric(&trimtab, short, |seconds| seconds >= 4.0).await?;
    assert_eq!(replicas(&sandbox, "web").await?, 3);

    drop(hpa_controller);
    let hpas = api(&sandbox, "autoscaling", "v2", "HorizontalPodAutoscaler");
    hpas.delete("web", &DeleteParams::default()).await?;
    let all_day =
        json!([{"from": "00:00", "to": "00:00", "minReplicas": 7, "timeZone": "Asia/Tokyo"}]);
    let frozen = json!({"scaleUp": {"selectPolicy": "Disabled", "tolerance": "50m"}});
    patch(json!({"spec": {"mode": "Active", "schedules": all_day, "behavior": frozen}})).await?;
    status(&sandbox, "web", |it| {
        count(it, "currentReplicas") == 7 && it["comparison"].is_null()
    })
    .await?;
    for (change, cause) in [
        (json!({"maxReplicas": 5}), "a schedule's minReplicas"),
        (json!({"successPercent": 100}), "successPercent"),
        (
            json!({"behavior": {"scaleUp": {"tolerance": "5%"}}}),
            "tolerance",
        ),
    ] {
        let refusal = patch(json!({"spec": change})).await.err();
        let refusal = refusal.map(|it| it.to_string()).unwrap_or_default();
        assert!(refusal.contains(cause), "{cause}: {refusal}");
    }
    Ok(())
}

/// Appends rises for this five minutes of the day and the next. Writing the stored format out here also
/// keeps a later release from changing it.
fn with_daily_rise(state: &Value, load: f32) -> Result<k8s_openapi::ByteString> {
    let mut state: k8s_openapi::ByteString = serde_json::from_value(state.clone())?;
    let yesterday = jiff::Timestamp::now().as_second() / 300 - 288;
    for slot in [yesterday, yesterday + 1] {
        let mut rise = Vec::new();
        prost::encoding::uint32::encode(1, &slot.try_into()?, &mut rise);
        prost::encoding::uint32::encode(2, &0b111, &mut rise);
        prost::encoding::float::encode(3, &load, &mut rise);
        prost::encoding::bytes::encode(5, &rise, &mut state.0);
    }
    Ok(state)
}
