//! The leader is paused, cut off, killed and replaced, each time with an eviction about to fall due.
//! The API server's audit log shows that only one replica ever acts. It covers moves that are
//! requested by hand, and not the planner's creates or the sweeper's deletes.

use std::cell::Cell;
use std::collections::BTreeSet;

use k8s_openapi::api::coordination::v1::Lease;
use trimtab::sandbox::Write;

use super::*;

const MOVES: [&str; 4] = ["paused", "cut-off", "killed", "updated"];
const STEERED: &str = "trimtab.dev/steered";
/// Two thirds of the tests' `leaseDuration`.
const TERM: jiff::SignedDuration = jiff::SignedDuration::from_secs(2);

/// Two replicas behind a Service. The scheduler calls the harness's replica.
struct Pair {
    other: Trimtab,
    /// Proxies to the API server: first for the harness's replica, then for the other one.
    proxies: [TcpProxy; 2],
    service: TcpProxy,
    harness: Harness,
}

impl Pair {
    async fn start(settings: &str) -> Result<Self> {
        let sandbox = prepared_sandbox(settings).await?;
        let ((first, first_cable), (other, other_cable)) = tokio::try_join!(
            replica(&sandbox, "a", settings),
            replica(&sandbox, "b", settings)
        )?;
        let service = TcpProxy::to(first.extender_addr()).await?;
        let scheduler = SchedulerSpec::default_scheduler(service.addr());
        let harness = Harness::around(sandbox, first, scheduler).await?;
        Ok(Self {
            other,
            proxies: [first_cable, other_cable],
            service,
            harness,
        })
    }

    fn swap(&mut self) {
        std::mem::swap(&mut self.harness.trimtab, &mut self.other);
        self.proxies.reverse();
        self.service.plug_into(self.harness.trimtab.extender_addr());
    }

    /// Takes a move halfway, and arranges that `other` is the leader.
    async fn begin(&mut self, app: &str) -> Result<()> {
        self.harness.surge_halfway(app, "target").await?;
        let mut other_leads = false;
        wait_until("one replica leads", TIMEOUT, async || {
            other_leads = self.other.metric(IS_LEADER).await? == 1.0;
            Ok(other_leads || self.harness.trimtab.metric(IS_LEADER).await? == 1.0)
        })
        .await?;
        if !other_leads {
            self.swap();
            self.service.reset();
        }
        Ok(())
    }

    async fn finish(&self, app: &str) -> Result<()> {
        self.harness.sandbox.hold_readiness(false);
        assert_eq!(self.harness.outcome(app).await?, "Landed");
        Ok(())
    }

    /// Replaces each replica as a Deployment would: a new one is Ready before an old one is stopped.
    async fn roll(&mut self, settings: &str) -> Result<()> {
        for name in ["c", "d"] {
            let (new, proxy) = replica(&self.harness.sandbox, name, settings).await?;
            let mut old = std::mem::replace(&mut self.other, new);
            let _old_proxy = std::mem::replace(&mut self.proxies[1], proxy);
            self.swap();
            assert!(old.terminate().await?.success());
            self.harness.sandbox.hold_readiness(false);
        }
        Ok(())
    }
}

#[tokio::test]
async fn whatever_befalls_the_leader_there_are_never_two_actors() -> Result<()> {
    let settings = manual_settings(json!({}));
    let mut pair = Pair::start(&settings).await?;
    for app in MOVES {
        pair.harness.deploy(opted_in(app), 1).await?;
    }
    pair.harness.grow(&[("target", 0.0)]).await?;
    next_sample(&pair.other).await?;
    let min_available = MinAvailable::start(&pair.harness.sandbox).await;

    // Even with the Lease deleted, the follower waits out the sleeper's term.
    pair.begin("paused").await?;
    pair.other.suspend()?;
    let leases = Api::<Lease>::default_namespaced(pair.harness.sandbox.client());
    leases.delete("trimtab", &Default::default()).await?;
    wait_for_value(&pair.harness.trimtab, IS_LEADER, 1.0).await?;
    // Now both hang, so the first to wake finds an eviction due and nobody else to make it.
    pair.harness.trimtab.suspend()?;
    pair.harness.sandbox.hold_readiness(false);
    pair.harness.deploy(small("while-hung"), 1).await?;
    assert_eq!(pair.harness.decisions("while-hung").await?, [""]);
    // It has led, so it does not take a missing Lease for a free one either.
    leases.delete("trimtab", &Default::default()).await?;
    let woken = jiff::Timestamp::now();
    pair.other.resume()?;
    pair.finish("paused").await?;
    let writes = pair.harness.sandbox.audited_writes()?;
    let first = writes.iter().find(|write| write.received > woken).unwrap();
    assert!(
        first.resource == "leases" && first.received.duration_since(woken) > TERM,
        "{first:?}"
    );
    pair.harness.trimtab.resume()?;
    pair.harness.wait_until_steered("awake").await?;

    pair.begin("cut-off").await?;
    pair.proxies[1].cut();
    pair.finish("cut-off").await?;
    pair.harness.wait_until_steered("while-cut-off").await?;
    pair.proxies[1].reset();
    let pods = pair.harness.sandbox.placements("app").await?.len();
    wait_for_value(&pair.other, "trimtab_pods", pods as f64).await?;

    pair.begin("killed").await?;
    pair.other.kill();
    pair.finish("killed").await?;
    pair.other.restart().await?;
    // Nobody has resigned so far, so each new holder had to wait.
    let mut renewals = pair.harness.sandbox.audited_writes()?;
    renewals.retain(is_renewal);
    let takeovers = renewals.windows(2).filter(|two| two[0].by != two[1].by);
    let gaps: Vec<_> = takeovers
        .map(|two| two[1].received.duration_since(two[0].received))
        .collect();
    assert!(
        gaps.len() >= 4 && gaps.iter().all(|gap| *gap > TERM),
        "{gaps:?}"
    );

    pair.begin("updated").await?;
    let (rolled, client) = (Cell::new(false), pair.harness.sandbox.client());
    let stream_of_pods = async {
        let mut count = 0;
        while count < 20 || (count < 100 && !rolled.get()) {
            let pod = small(&format!("load-{count}"))
                .label("load", "true")
                .pod()?;
            Api::default_namespaced(client.clone())
                .create(&Default::default(), &pod)
                .await?;
            tokio::time::sleep(Duration::from_millis(100)).await;
            count += 1;
        }
        Ok(count)
    };
    let update = async { pair.roll(&settings).await.map(|()| rolled.set(true)) };
    let (count, ()) = tokio::try_join!(stream_of_pods, update)?;
    pair.harness.sandbox.wait_for_ready("load", count).await?;
    pair.finish("updated").await?;
    pair.harness.wait_until_steered("updated").await?;

    assert_eq!(MOVES.map(|app| min_available.of(app)), [1; 4]);
    assert_eq!(
        pair.harness
            .trimtab
            .metric("trimtab_breaker_tripped")
            .await?,
        0.0
    );
    let writes = pair.harness.sandbox.audited_writes()?;
    assert_one_actor(&writes);
    let evictions = writes
        .iter()
        .filter(|write| write.resource == "pods/eviction");
    assert_eq!(
        evictions.filter(|write| write.succeeded).count(),
        MOVES.len()
    );
    Ok(())
}

fn is_renewal(write: &Write) -> bool {
    write.resource == "leases" && write.succeeded
}

/// Which scheduler called, or which pod was steered.
fn is_report(write: &Write) -> bool {
    match &*write.resource {
        "configmaps" => write.body["data"].as_object().is_some_and(|data| {
            data.iter()
                .all(|(key, at)| key.starts_with("scheduler.") && at.is_string())
        }),
        "podmigrations" => {
            let metadata = &write.body["metadata"];
            let steered = json!({STEERED: metadata["annotations"][STEERED]});
            write.body == json!({"metadata": {"uid": metadata["uid"], "annotations": steered}})
        }
        _ => false,
    }
}

/// Any replica may bind, and may report what it steered. All else is for the last to write the Lease.
fn assert_one_actor(writes: &[Write]) {
    let (mut holder, mut checked) = (None, BTreeSet::new());
    for write in writes {
        if is_renewal(write) {
            holder = Some(&write.by);
        } else if !["leases", "pods/binding"].contains(&&*write.resource) && !is_report(write) {
            assert_eq!(Some(&write.by), holder, "{write:?}");
            checked.insert(&*write.resource);
        }
    }
    let expected = [
        "configmaps",
        "events",
        "podmigrations",
        "podmigrations/status",
        "pods",
        "pods/eviction",
        "selfsubjectaccessreviews",
    ];
    assert_eq!(checked, expected.into());
}
