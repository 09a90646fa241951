//! Where the real scheduler puts pods when it asks trimtab.

use anyhow::Result;
use serde_json::json;
use trimtab::sandbox::{Sandbox, SchedulerSpec, Workload};

use crate::harness::*;

#[tokio::test]
async fn new_pods_go_to_the_cool_node_with_either_config_and_either_request_form() -> Result<()> {
    let mut harness =
        Harness::start(cluster(&[("hot", 8.5), ("cool", 1.5)]).await?, FAST_POLLING).await?;
    let extender = harness.trimtab.extender_addr();
    assert_eq!(
        harness
            .trimtab
            .metric(r#"trimtab_model_info{engine="onnx-runtime"}"#)
            .await?,
        1.0
    );

    assert_eq!(
        harness.deploy(small("by-names"), 10).await?,
        only("cool", 10)
    );
    for decision in harness.decisions("by-names").await? {
        assert!(
            decision.starts_with("policy=model candidates=2 score=10 "),
            "{decision}"
        );
    }

    harness
        .switch_scheduler(SchedulerSpec::second_scheduler(extender))
        .await?;
    assert_eq!(
        harness
            .deploy(small("second").scheduler("trimtab"), 10)
            .await?,
        only("cool", 10)
    );

    // Large enough for filter to drop the hot node, so that the scheduler must read the nodes sent back.
    harness
        .switch_scheduler(SchedulerSpec::default_scheduler(extender).whole_nodes())
        .await?;
    assert_eq!(
        harness
            .deploy(Workload::new("whole").requests("800m", "64Mi"), 3)
            .await?,
        only("cool", 3)
    );
    for decision in harness.decisions("whole").await? {
        assert!(
            decision.starts_with("policy=model candidates=1 "),
            "{decision}"
        );
    }

    harness.switch_scheduler(SchedulerSpec::stock()).await?;
    assert!(
        harness.deploy(small("control"), 10).await?["hot"] >= 4,
        "without trimtab the hot node gets its share"
    );
    assert_eq!(
        harness.trimtab.metric("trimtab_fallbacks_total").await?,
        0.0
    );
    Ok(())
}

#[tokio::test]
async fn a_burst_with_frozen_metrics_spreads_by_expected_use() -> Result<()> {
    let sandbox = cluster(&[
        ("a", 0.5),
        ("b", 2.0),
        ("c", 3.5),
        ("d", 5.0),
        ("seeded", 8.7),
    ])
    .await?;
    // Requests say 10m, and only the pod that is already running shows the truth.
    let worker = Workload::new("worker")
        .requests("10m", "16Mi")
        .uses("250m", "16Mi")
        .started_ago("1h");
    let mut deployment = worker.clone().on_node("seeded").deployment()?;
    sandbox.create(&deployment).await?;
    sandbox.wait_for_ready("app=worker", 1).await?;
    sandbox.load().freeze();
    let trimtab = start_with_chart_rbac(&sandbox, FAST_POLLING).await?;
    // A scheduler that gives up on a call binds the pod itself, and no decision is written on it.
    let scheduler = SchedulerSpec::default_scheduler(trimtab.extender_addr()).patient();
    let harness = Harness::around(sandbox, trimtab, scheduler).await?;

    deployment = worker.label("burst", "yes").replicas(60).deployment()?;
    deployment.spec.as_mut().unwrap().strategy =
        Some(serde_json::from_value(json!({"type": "Recreate"}))?);
    kube::Api::default_namespaced(harness.sandbox.client())
        .replace("worker", &Default::default(), &deployment)
        .await?;
    let counts = count_by_node(&harness.sandbox.wait_for_ready("burst", 60).await?);

    // An even 65% takes 24, 18, 12 and 6 pods. Piling on would take `a` to 90%, and ignoring load `d`.
    let usage = harness.sandbox.load().node_usage();
    for node in ["a", "b", "c", "d"] {
        assert!(
            (5.6..7.4).contains(&usage[node].cores),
            "{counts:?} {usage:?}"
        );
    }
    for decision in harness.decisions("worker").await? {
        assert!(decision.contains("expectedCpu=250m"), "{decision:?}");
    }
    Ok(())
}

#[tokio::test]
async fn peers_attract_at_equal_load_and_a_pods_own_preferences_beat_load() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let zoned = [
        ("east-1", "east"),
        ("east-2", "east"),
        ("west-1", "west"),
        ("west-2", "west"),
    ];
    sandbox
        .add_nodes(zoned.map(|(name, zone)| node(name).zone(zone)))
        .await?;
    set_cores(&sandbox, &zoned.map(|(name, _)| (name, 3.0)));
    for (name, node) in [("db", "west-1"), ("cache", "east-2")] {
        sandbox
            .create(
                &small(name)
                    .uses("0", "0")
                    .started_ago("1h")
                    .on_node(node)
                    .deployment()?,
            )
            .await?;
    }
    sandbox.wait_for_ready("app", 2).await?;
    let harness = Harness::start(sandbox, FAST_POLLING).await?;

    for (index, (peer, zone)) in [("db", "west"), ("cache", "east")]
        .repeat(2)
        .into_iter()
        .enumerate()
    {
        let placed = harness
            .deploy(
                small(&format!("client-{index}")).annotation("trimtab.dev/talks-to", peer),
                1,
            )
            .await?;
        assert!(
            placed.keys().all(|node| node.starts_with(zone)),
            "{peer}'s client went to {placed:?}"
        );
    }

    set_cores(
        &harness.sandbox,
        &[
            ("east-1", 9.9),
            ("east-2", 8.0),
            ("west-1", 1.0),
            ("west-2", 1.0),
        ],
    );
    next_sample(&harness.trimtab).await?;
    let preferring = |name: &str, key: &str, value: &str| {
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
        let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]});
        small(name).spec(json!({"affinity": {"nodeAffinity": preferred}}))
    };
    assert_eq!(
        harness
            .deploy(
                preferring("likes-node", "kubernetes.io/hostname", "east-1"),
                3
            )
            .await?,
        only("east-1", 3)
    );
    assert_eq!(
        harness
            .deploy(
                preferring("likes-zone", "topology.kubernetes.io/zone", "east"),
                3
            )
            .await?,
        only("east-2", 3)
    );

    let term = json!({"labelSelector": {"matchLabels": {"app": "likes-node"}}, "topologyKey": "kubernetes.io/hostname"});
    let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}]});
    assert_eq!(
        harness
            .deploy(
                small("likes-pods").spec(json!({"affinity": {"podAffinity": preferred}})),
                1
            )
            .await?,
        only("east-1", 1)
    );
    Ok(())
}

#[tokio::test]
async fn short_replies_lead_the_scheduler_to_the_cool_nodes_with_three_verbs_or_one() -> Result<()>
{
    // Up to 200 nodes, the scheduler offers only 100.
    let names: Vec<_> = (0..240).map(|index| format!("node-{index}")).collect();
    let is_cool = |name: &String| name.ends_with('7');
    let loads = names
        .iter()
        .map(|name| (&**name, if is_cool(name) { 1.0 } else { 4.0 }));
    let settings = "{usage: {interval: 1s}, placement: {shortlist: 4}}";
    let mut harness = Harness::start(cluster(&loads.collect::<Vec<_>>()).await?, settings).await?;

    let placed = harness.deploy(small("three-verbs"), 10).await?;
    assert!(placed.keys().all(is_cool), "{placed:?}");
    for decision in harness.decisions("three-verbs").await? {
        assert!(decision.contains(" candidates=4 "), "{decision}");
    }

    let one_verb = SchedulerSpec::prioritize_only(harness.trimtab.extender_addr());
    harness.switch_scheduler(one_verb).await?;
    let placed = harness.deploy(small("one-verb"), 10).await?;
    assert!(placed.keys().all(is_cool), "{placed:?}");
    assert_eq!(harness.decisions("one-verb").await?, [""; 10]);

    let all: Vec<_> = names.iter().map(String::as_str).collect();
    assert_eq!(
        scores(&harness.trimtab, &small("asked"), &all).await?.len(),
        4
    );
    assert_eq!(
        scores(&harness.trimtab, &small("asked"), &all[..100])
            .await?
            .len(),
        100
    );

    // A node that the watch has not shown yet cannot be judged, so it stays in the running.
    let offered = [&all[..], &["new"]].concat();
    let body = json!({"Pod": small("asked").pod()?, "NodeNames": offered});
    let (_, reply) = post(&harness.trimtab, "filter", body.to_string()).await?;
    assert_eq!(
        (&reply["NodeNames"][4], &reply["FailedAndUnresolvableNodes"]),
        (&json!("new"), &json!({}))
    );
    // A pod that comes back may have been refused its whole shortlist by another extender.
    let (_, again) = post(&harness.trimtab, "filter", body.to_string()).await?;
    assert_eq!(again["NodeNames"], json!(offered));
    Ok(())
}
