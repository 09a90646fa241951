//! Nothing that one tenant creates or asks for harms another.

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{ApiResource, Patch};

use super::*;

/// The API server accepts this time, and k8s-openapi does not.
const LAST_SECOND: &str = "9999-12-31T23:59:59Z";
const PASSWORD: &str = "correct-horse";

/// Puts `LAST_SECOND` into an object's managed fields.
async fn spoil(api: &Api<DynamicObject>, name: &str, version: &str) {
    let entry = json!({"manager": "odd", "operation": "Update", "apiVersion": version, "time": LAST_SECOND, "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:labels": {"f:odd": {}}}}});
    let patch = Patch::Merge(json!({"metadata": {"managedFields": [entry]}}));
    let reply = api.patch(name, &Default::default(), &patch).await;
    assert!(
        matches!(reply, Err(kube::Error::SerdeError(_))),
        "{reply:?}"
    );
}

#[tokio::test]
async fn objects_that_cannot_be_read_are_skipped_reported_and_never_logged() -> Result<()> {
    let allow = json!({"recreateIn": ["default"], "surge": true});
    let mut harness = one_node(&manual_settings(json!({"allow": allow}))).await?;
    let sandbox = &harness.sandbox;
    let secret = json!({"containers": [{"name": "main", "image": "sandbox.invalid/app:1", "env": [{"name": "PASSWORD", "value": PASSWORD}]}]});
    sandbox
        .create(&opted_in("bare").spec(secret.clone()).pod()?)
        .await?;
    sandbox
        .create(&small("odd").spec(secret).replicas(0).deployment()?)
        .await?;
    harness.deploy(service("evicted", "100m"), 2).await?;
    harness.deploy(service("surged", "100m"), 1).await?;
    sandbox.wait_for_ready("app=bare", 1).await?;
    harness.grow(&[("target", 0.0)]).await?;

    harness.request("odd", json!({"podName": "none"})).await?;
    harness.outcome("odd").await?;
    spoil(&migrations(sandbox), "odd", "trimtab.dev/v1alpha1").await;
    let kind = ApiResource::erase::<Deployment>(&());
    let deployments = Api::default_namespaced_with(sandbox.client(), &kind);
    let template = json!({"spec": {"template": {"metadata": {"creationTimestamp": LAST_SECOND}}}});
    deployments
        .patch("odd", &Default::default(), &Patch::Merge(template))
        .await?;
    spoil(&deployments, "odd", "apps/v1").await;

    let mut binary = json!(small("binary").replicas(0).deployment()?);
    binary["spec"]["template"]["metadata"]["managedFields"] = json!([{"fieldsV1": {"f:~": {}}}]);
    let bytes = binary.to_string().into_bytes().into_iter();
    let bytes = bytes.map(|byte| if byte == b'~' { 0xff } else { byte });
    let create = kube::core::Request::new("/apis/apps/v1/namespaces/default/deployments");
    let reply = sandbox
        .client()
        .request_text(create.create(&Default::default(), bytes.collect())?)
        .await;
    assert!(matches!(reply, Err(kube::Error::FromUtf8(_))), "{reply:?}");

    // The first round meets them in a watch, and the second in a list.
    for (round, target) in ["target", "source"].into_iter().enumerate() {
        wait_for_metric(&harness.trimtab, "trimtab_unreadable_objects", |count| {
            count >= 2.0
        })
        .await?;
        let detail = finding(&harness.trimtab, "watches").await?["detail"].to_string();
        assert!(
            detail.contains("podmigrations: default/odd has a value that cannot be read"),
            "{detail}"
        );
        for app in ["bare", "evicted", "surged"] {
            let name = format!("{app}-{round}");
            let pods = harness.pods(app).await?;
            let pod = pods
                .iter()
                .find(|pod| is_serving(pod) && node_of(pod) != target)
                .unwrap();
            harness
                .request(
                    &name,
                    json!({"podName": pod.name_any(), "targetNode": target}),
                )
                .await?;
            assert_eq!(harness.outcome(&name).await?, "Landed", "{name}");
        }
        harness.trimtab.restart().await?;
    }
    assert!(!harness.trimtab.log().contains(PASSWORD));
    Ok(())
}

#[tokio::test]
async fn text_from_a_user_cannot_forge_a_line_of_the_log() -> Result<()> {
    let mut settings: Value = serde_json::from_str(&manual_settings(json!({})))?;
    settings["log"] = json!({"format": "text"});
    let harness = one_node(&settings.to_string()).await?;
    let mut pod = json!(small("forger").pod()?);
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("1\nFORGED line");
    pod["metadata"]["name"] = json!("forger\nFORGED line");
    let body = json!({"Pod": pod, "NodeNames": ["source"]});
    post(&harness.trimtab, "filter", body.to_string()).await?;
    wait_until("it is logged", TIMEOUT, async || {
        Ok(harness.trimtab.log().contains("FORGED"))
    })
    .await?;
    assert!(
        harness
            .trimtab
            .log()
            .lines()
            .all(|line| !line.starts_with("FORGED"))
    );
    Ok(())
}

#[tokio::test]
async fn requested_moves_that_miss_halt_only_their_own_namespace() -> Result<()> {
    let limits = json!({"inFlightPerNamespace": 3, "inFlightPerNode": 3});
    let harness = one_node(&manual_settings(json!({"timeout": "3s", "limits": limits}))).await?;
    add_namespace(&harness.sandbox, "tenant").await?;
    let apps = ["one", "two", "three"];
    for app in apps {
        harness.deploy(opted_in(app).namespace("tenant"), 1).await?;
    }
    harness
        .deploy(service("fourth", "100m").namespace("tenant"), 2)
        .await?;
    harness.deploy(service("neighbour", "100m"), 2).await?;
    // A move with the planner's label is dropped unless it gains, and between idle nodes that is chance.
    set_cores(&harness.sandbox, &[("source", 10.0)]);
    harness.grow(&[("target", 0.0)]).await?;

    harness.sandbox.hold_readiness(true);
    for app in apps {
        // The planner's label proves nothing.
        let metadata =
            json!({"name": app, "namespace": "tenant", "labels": {"trimtab.dev/planned": "true"}});
        let spec = json!({"podName": harness.first_pod(app).await?.name_any()});
        harness.sandbox.apply(json!({"apiVersion": "trimtab.dev/v1alpha1", "kind": "PodMigration", "metadata": metadata, "spec": spec})).await?;
    }
    for app in apps {
        assert_eq!(
            harness.outcome(&format!("tenant/{app}")).await?,
            "RolledBack"
        );
    }
    harness.sandbox.hold_readiness(false);
    assert_eq!(
        harness
            .try_move("tenant/fourth", "fourth", json!({}))
            .await?,
        "BreakerTripped"
    );
    assert_eq!(
        harness
            .try_move("neighbour", "neighbour", json!({}))
            .await?,
        "Landed"
    );
    assert_eq!(
        harness.trimtab.metric("trimtab_halted_namespaces").await?,
        1.0
    );
    assert!(
        harness
            .command("resume")
            .await?
            .contains("namespace tenant only")
    );
    wait_for_value(&harness.trimtab, "trimtab_breaker_tripped", 0.0).await
}

#[tokio::test]
async fn a_deployment_that_is_deleted_in_mid_move_is_no_miss() -> Result<()> {
    let harness = one_node(&manual_settings(json!({"limits": {"missesInARow": 1}}))).await?;
    harness.deploy(opted_in("surged"), 1).await?;
    harness.deploy(service("evicted", "100m"), 2).await?;
    harness.grow(&[("target", 0.0)]).await?;
    harness.sandbox.hold_readiness(true);
    for app in ["surged", "evicted"] {
        harness.request_for(app, app, json!({})).await?;
        harness
            .status_when(app, |it| !it["replacement"].is_null())
            .await?;
        Api::<Deployment>::default_namespaced(harness.sandbox.client())
            .delete(app, &Default::default())
            .await?;
    }
    for app in ["surged", "evicted"] {
        assert_eq!(harness.outcome(app).await?, "Superseded", "{app}");
    }
    assert_eq!(
        harness.trimtab.metric("trimtab_breaker_tripped").await?,
        0.0
    );
    Ok(())
}
