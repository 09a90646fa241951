//! The frames that a page of the past becomes, and how two leaders share one recording.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use flate2::read::MultiGzDecoder;
use serde_json::{Value, json};

use super::Recorder;
use super::frames::Page;
use super::inventory::Inventory;
use crate::cluster::{ObjectName, Timestamp};
use crate::live::index::Index;
use crate::live::sources::prometheus::Series;
use crate::live::sources::usage::queries::CpuAndMemory;
use crate::store::bucket::{Bucket, Location};
use crate::store::recording::{Frame, Limits, Unknown};

/// A series of the pod `shop/POD` on the node `a`.
fn series(pod: &str, resource: &str, minutes: Range<u32>, value: f64) -> Series {
    let values: Vec<_> = minutes.map(|it| (60 * it, value.to_string())).collect();
    let labels = json!({"namespace": "shop", "pod": pod, "node": "a", "resource": resource, "created_by_kind": "StatefulSet", "created_by_name": "db"});
    serde_json::from_value(json!({"metric": labels, "values": values})).unwrap()
}

fn for_both(reply: impl Fn() -> Vec<Series>) -> CpuAndMemory<Vec<Series>> {
    CpuAndMemory {
        cpu: reply(),
        memory: reply(),
    }
}

/// Four minutes of one node, on which `db-0` is listed throughout.
fn page() -> Page {
    let mut page = Page {
        nodes: for_both(|| vec![series("", "", 0..4, 1.0)]),
        ..Page::default()
    };
    page.kube_state.allocatable = ["cpu", "memory"].map(|it| series("", it, 0..4, 8.0)).into();
    page.kube_state.pods = vec![series("db-0", "", 0..4, 1.0)];
    page
}

#[test]
fn pods_exist_while_they_are_listed_whatever_was_measured() {
    let mut page = page();
    page.kube_state.pods.push(series("ended", "", 0..2, 1.0));
    let measured = [("db-0", 0..1), ("ended", 0..4), ("unlisted", 3..4)];
    page.pods = for_both(|| {
        measured
            .clone()
            .map(|(pod, minutes)| series(pod, "", minutes, 1.0))
            .into()
    });
    let frames = page.frames(&mut Inventory::default());
    let pods = |at: usize| {
        let pods = frames[at].pods.iter();
        pods.map(|(pod, used)| (pod.name.name(), used.is_some()))
            .collect::<Vec<_>>()
    };
    assert_eq!(pods(1), [("db-0", false), ("ended", true)]);
    assert_eq!(pods(3), [("db-0", false), ("unlisted", true)]);
    assert!(frames[0].guessed_nodes.contains("a"));
}

#[test]
fn requests_count_every_container_and_are_never_taken_for_zero() {
    let first = |page: Page, present: &Frame| {
        page.frames(&mut Inventory::new(present, Vec::new()))
            .remove(0)
    };
    let described = |frame: &Frame| {
        let pod = &frame.pods[0].0;
        (
            pod.template.requests.millicores,
            pod.template.rules.opaque,
            pod.unknown,
        )
    };
    let requesting = |pod, main, init, sidecars| {
        let mut page = page();
        let kube_state = &mut page.kube_state;
        kube_state.pods = vec![series(pod, "", 0..4, 1.0)];
        [
            kube_state.requests,
            kube_state.init_requests,
            kube_state.sidecar_requests,
        ] = [main, init, sidecars].map(|cores| vec![series(pod, "cpu", 0..4, cores)]);
        page
    };
    let nothing = Frame::default();
    assert_eq!(
        described(&first(page(), &nothing)),
        (0, true, Some(Unknown::Requests))
    );
    let present = first(requesting("db-0", 1.0, 2.0, 0.5), &nothing);
    assert_eq!(
        described(&present),
        (2500, false, Some(Unknown::Constraints))
    );
    for (pod, main, expected) in [
        ("db-1", 1.0, 2500),
        ("db-1", 3.0, 3000),
        ("db-0", 3.0, 3000),
    ] {
        let frame = first(requesting(pod, main, 0.0, 0.0), &present);
        assert_eq!(described(&frame), (expected, false, None));
    }
}

#[test]
fn a_past_pod_takes_its_own_workloads_template_and_not_a_namesakes() {
    let unknown = |kind: &str| {
        let mut idle = crate::cluster::fixture::template("db", 100);
        (idle.workload.kind, idle.workload.name) = (kind.into(), ObjectName::new("shop", "db"));
        let frames = page().frames(&mut Inventory::new(&Frame::default(), vec![idle]));
        frames[0].pods[0].0.unknown
    };
    assert_eq!(unknown("StatefulSet"), None);
    assert_eq!(unknown("Deployment"), Some(Unknown::Requests));
}

#[tokio::test]
async fn a_leader_that_returns_after_a_failed_write_leaves_room_for_the_one_between() -> Result<()>
{
    const MINUTE: Duration = Duration::from_secs(60);
    let home = tempfile::tempdir()?;
    let folder = home.path().join("recording");
    let away = home.path().join("away");
    let bucket = Bucket::create(&Location::Local(folder.clone()))?;
    let limits = Limits {
        rotate_every: 60 * MINUTE,
        max_size: None,
    };
    let mut first = Recorder::new(bucket.clone(), MINUTE, limits);
    let mut second = Recorder::new(bucket.clone(), MINUTE, limits);
    let index = Index::default();
    let record = async |recorder: &mut Recorder, minute: u32| {
        let at = Timestamp::default() + minute * MINUTE;
        recorder
            .record(&index, Default::default(), at, MINUTE)
            .await
    };

    record(&mut first, 0).await?;
    fs::rename(&folder, &away)?;
    assert!(record(&mut first, 1).await.is_err());
    fs::rename(&away, &folder)?;
    first.was_standby = true;
    record(&mut second, 2).await?;
    record(&mut first, 3).await?;

    // A reader goes by the segments' names, and skips an interval that is not after the last.
    let mut minutes = Vec::new();
    for segment in bucket.list("").await? {
        let text = MultiGzDecoder::new(File::open(folder.join(segment.name))?);
        for line in BufReader::new(text).lines().skip(1) {
            let at = line?.parse::<Value>()?["at"].take();
            minutes.push(serde_json::from_value::<jiff::Timestamp>(at)?.as_second() / 60);
        }
    }
    assert_eq!(minutes, [0, 1, 2, 3]);
    Ok(())
}
