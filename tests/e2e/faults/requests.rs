//! Moves that wait are woken by watches, and do not poll the API server.

use super::*;

#[tokio::test]
async fn four_moves_that_wait_make_few_requests() -> Result<()> {
    const APPS: [&str; 4] = ["a", "b", "c", "d"];
    const ROUNDS: u32 = 16;
    let settings =
        manual_settings(json!({"limits": {"inFlightPerNode": 4, "inFlightPerNamespace": 4}}));
    let sandbox = prepared_sandbox(&settings).await?;
    let (trimtab, _proxy) = replica(&sandbox, "only", &settings).await?;
    let scheduler = SchedulerSpec::default_scheduler(trimtab.extender_addr());
    let harness = Harness::around(sandbox, trimtab, scheduler).await?;
    for app in APPS {
        harness.deploy(opted_in(app), 1).await?;
    }
    harness.grow(&[("target", 0.0)]).await?;
    for app in APPS {
        harness.surge_halfway(app, "target").await?;
    }
    // These two go by timers that the tests shorten.
    let requests = || -> Result<Vec<String>> {
        let mut paths = harness.sandbox.audited_requests()?;
        paths.retain(|path| !path.contains("/leases") && !path.contains("metrics.k8s.io"));
        Ok(paths)
    };
    harness.rounds(3).await?;
    let before = requests()?.len();
    assert!(before > 0);
    harness.rounds(ROUNDS).await?;
    let made = requests()?.split_off(before);
    // Two a round is four a second. A move's resync, of seven requests, may fall in this time.
    assert!(made.len() <= 2 * ROUNDS as usize, "{made:#?}");

    harness.sandbox.hold_readiness(false);
    for app in APPS {
        assert_eq!(harness.outcome(app).await?, "Landed");
    }
    Ok(())
}
