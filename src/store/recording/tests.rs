use std::fs;
use std::path::Path;
use std::time::Duration;

use super::builder::Builder;
use super::codec::Encoder;
use super::reader::frames;
use super::*;
use crate::cluster::{Resources, WorkloadKey};
use crate::store::bucket::{Bucket, Location};
use crate::store::input::{ExpansionBudget, gzip};

/// Written when version 1 was released. It must stay readable, so never change it.
const VERSION_1: &str = include_str!("version-1.jsonl");
const MINUTE: Duration = Duration::from_secs(60);

fn frames_of(segment: &[u8]) -> anyhow::Result<(Vec<Frame>, Option<u64>)> {
    let mut all = Vec::new();
    let truncated = frames(segment, &ExpansionBudget::default(), |frame, _| {
        all.push(frame);
        Ok(())
    })?;
    Ok((all, truncated))
}

/// One node, and one pod that uses as many cores as it is minutes late.
fn frame(minute: u32) -> Frame {
    let (name, room) = (
        ObjectName::new("shop", "web"),
        Resources {
            millicores: 8000,
            bytes: 1 << 34,
        },
    );
    let workload = WorkloadKey {
        kind: "Deployment".into(),
        name: name.clone(),
    };
    let usage = Some(Usage {
        cpu: minute as f32,
        memory: 1024.0,
    });
    let pod = BoundPod {
        name,
        node: "a".into(),
        template: Arc::new(Template::new(workload, Resources::default())),
        unknown: None,
    };
    Frame {
        at: Timestamp::default() + minute * MINUTE,
        nodes: vec![(Arc::new(NodeSpec::new("a", room)), usage)],
        pods: vec![(pod, usage)],
        ..Frame::default()
    }
}

async fn write(
    folder: &Path,
    minutes: impl IntoIterator<Item = u32>,
    rotate: u32,
    cap: Option<u64>,
) -> Tally {
    let limits = Limits {
        rotate_every: rotate * MINUTE,
        max_size: cap.map(Size),
    };
    let bucket = Bucket::open(&Location::Local(folder.into())).unwrap();
    let mut writer = Writer::new(bucket, Source::Live, MINUTE, limits);
    for frame in minutes.into_iter().map(frame) {
        writer.rotate_for(frame.at).await.unwrap();
        writer.push(&frame).unwrap();
        writer.flush().await.unwrap();
        let size: usize = files(folder).iter().map(Vec::len).sum();
        assert!(cap.is_none_or(|cap| size as u64 <= cap), "{size} bytes");
    }
    writer.tally()
}

fn files(folder: &Path) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap();
    entries
        .map(|entry| fs::read(entry.unwrap().path()).unwrap())
        .collect()
}

async fn timeline(folder: &Path, step: u32, last: Option<u32>) -> Timeline {
    let selection = Selection {
        step: Some(step * MINUTE),
        last: last.map(|last| last * MINUTE),
    };
    read(&Location::Local(folder.into()), selection)
        .await
        .unwrap()
}

fn cores(timeline: &Timeline) -> Vec<f32> {
    assert_eq!(timeline.pod_histories.len(), 1);
    timeline.pod_histories[0]
        .usage
        .iter()
        .map(|usage| usage.cpu)
        .collect()
}

#[test]
fn version_1_is_read_and_written_as_it_was_released() {
    let (frames, truncated) = frames_of(VERSION_1.as_bytes()).unwrap();
    assert_eq!((frames.len(), truncated), (2, None));
    let (pod, used) = &frames[0].pods[0];
    assert_eq!((&*pod.node, pod.template.requests.millicores), ("a", 500));
    assert_eq!(used.unwrap().cpu, 1.25);
    let [a, b] = [0, 1].map(|node| &frames[0].nodes[node].0);
    let rules = &pod.template.rules;
    assert!(rules.selects(a) && rules.may_run_despite_taints(a) && !rules.selects(b));

    // A renamed key would be ignored silently, and would be missing here.
    let mut encoder = Encoder::default();
    for (frame, line) in frames.iter().zip(VERSION_1.lines().skip(1)) {
        let written = serde_json::to_string(&encoder.encode(frame)).unwrap();
        let [written, released] =
            [&*written, line].map(|it| it.parse::<serde_json::Value>().unwrap());
        assert_eq!(written, released);
    }
    let from_windows = format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n\r\n"));
    assert_eq!(frames_of(from_windows.as_bytes()).unwrap().0, frames);
}

#[test]
fn a_file_that_cannot_be_trusted_is_refused_with_line_and_cause() {
    for (from, to, cause) in [
        (
            "\"version\":1",
            "\"version\":2",
            "line 1: the recording has format version 2",
        ),
        ("trimtab-recording", "other", "line 1: not a recording"),
        ("\"nodeUse\"", "nodeUse", "line 2: key must be a string"),
        (
            "\"template\":0",
            "\"template\":7",
            "line 2: nothing before it in the file describes template 7",
        ),
        ("1.25", "-1.25", "line 2: the CPU use of pod 0"),
    ] {
        let refusal = frames_of(VERSION_1.replacen(from, to, 1).as_bytes()).unwrap_err();
        assert!(refusal.to_string().starts_with(cause), "{refusal}");
    }
}

#[tokio::test]
async fn a_segment_cut_at_any_byte_keeps_every_interval_before_the_cut() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), 0..3, 60, None).await;
    let [packed] = files(folder.path()).try_into().unwrap();
    let ends: Vec<_> = (1..packed.len())
        .filter(|&at| packed[at..].starts_with(&packed[..10]))
        .collect();
    assert_eq!(
        ends.len(),
        3,
        "a member for the header and for each interval"
    );
    let whole: Vec<_> = (0..3).map(frame).collect();
    for cut in 0..packed.len() {
        let (frames, truncated) = frames_of(&packed[..cut]).unwrap();
        let intact = ends.iter().skip(1).filter(|&&end| end <= cut).count();
        assert!(
            frames.len() >= intact && whole.starts_with(&frames),
            "cut at {cut}"
        );
        assert_eq!(
            truncated.is_none(),
            cut == 0 || ends.contains(&cut),
            "cut at {cut}"
        );
    }
    let padded = [&packed[..], &[0; 99]].concat();
    assert_eq!(frames_of(&padded).unwrap(), (whole, Some(5)));
    let (frames, truncated) = frames_of(&VERSION_1.as_bytes()[..VERSION_1.len() - 9]).unwrap();
    assert_eq!((frames.len(), truncated), (1, Some(3)));
}

#[tokio::test]
async fn segments_rotate_and_only_the_oldest_of_them_yield_to_the_cap() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), 0..10, 4, None).await;
    assert_eq!(files(folder.path()).len(), 3);
    assert_eq!(cores(&timeline(folder.path(), 5, None).await), [2.0, 7.0]);

    let mine = folder.path().join("0-mine.jsonl.gz");
    fs::write(&mine, "").unwrap();
    let tally = write(folder.path(), 10..60, 60, Some(4096)).await;
    let kept = cores(&timeline(folder.path(), 1, None).await);
    assert!((10..40).contains(&kept.len()) && mine.exists(), "{kept:?}");
    assert_eq!((tally.stored, tally.deleted), (kept.len(), 50 - kept.len()));
    assert!(
        kept.iter()
            .rev()
            .zip((0..60_u8).rev())
            .all(|(&a, b)| a == f32::from(b))
    );
}

#[tokio::test]
async fn overlaps_count_once_and_gaps_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), 0..4, 60, None).await;
    write(folder.path(), [2, 3, 4, 90], 60, None).await;
    let whole = timeline(folder.path(), 1, None).await;
    assert_eq!(cores(&whole), [0.0, 1.0, 2.0, 3.0, 4.0, 90.0]);
    assert!(whole.warnings[0].contains("skipped 2 intervals"));
    assert_eq!(
        cores(&timeline(folder.path(), 1, Some(87)).await),
        [4.0, 90.0]
    );
}

#[tokio::test]
async fn corrupt_data_is_never_used_and_counts_as_truncation_only_in_the_last_line() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), 0..3, 60, None).await;
    let [packed] = files(folder.path()).try_into().unwrap();
    let last = (0..packed.len())
        .rfind(|&at| packed[at..].starts_with(&packed[..10]))
        .unwrap();
    let whole: Vec<_> = (0..3).map(frame).collect();
    let flipped = |at: usize| {
        let mut damaged = packed.clone();
        damaged[at] ^= 0x10;
        frames_of(&damaged)
    };
    for at in 2..packed.len() {
        // Some bytes of a gzip header are ignored, so corrupting them changes nothing.
        if let Ok((frames, truncated)) = flipped(at) {
            let is_truncated = at >= last && truncated == Some(4) && frames == whole[..2];
            assert!(frames == whole || is_truncated, "byte {at}");
        }
    }
    for (checksum, line) in [(last - 8, 3), (packed.len() - 8, 4)] {
        let refusal = flipped(checksum).unwrap_err().to_string();
        assert!(
            refusal.starts_with(&format!("line {line} cannot be decompressed")),
            "{refusal}"
        );
    }
}

#[tokio::test]
async fn a_leader_that_returns_leaves_room_for_the_one_between() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), [0, 1, 4, 5], 60, None).await;
    write(folder.path(), [2, 3], 60, None).await;
    let whole = timeline(folder.path(), 1, None).await;
    assert_eq!(cores(&whole), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
}

#[test]
fn a_small_segment_that_would_take_much_memory_is_refused() {
    let header = |interval: &str| {
        format!(
            r#"{{"format":"{}","version":1,"interval":"{interval}"}}"#,
            wire::FORMAT
        )
    };
    let line = |second: u32, more: &str| {
        let at = jiff::Timestamp::from_second(second.into()).unwrap();
        let node = format!(r#"{{"id":0,"name":"n{second}","millicores":1,"bytes":1}}"#);
        format!(
            "\n{{\"at\":\"{at}\",\"nodes\":[{node}],{more}\"nodeUse\":[[0,1,1]],\"podUse\":[]}}"
        )
    };
    let read = |text: String| {
        let budget = ExpansionBudget::of_kib(256);
        let mut builder = Builder::new(Duration::from_secs(1), None);
        frames(&gzip(text), &budget, |frame, interval| {
            builder.add(frame, interval, &budget)
        })
    };
    let template = |spreads: usize| {
        let rules = format!(r#"{{"spreads":[{}{{}}]}}"#, "{},".repeat(spreads));
        format!(
            r#""templates":[{{"id":0,"kind":"Job","workload":"a/b","millicores":1,"bytes":1,"rules":{rules}}}],"#
        )
    };
    assert_eq!(read(header("1s") + &line(0, &template(9))).unwrap(), None);

    let ever_new_nodes: String = (0..1000).map(|second| line(second, "")).collect();
    for (case, text) in [
        ("blank lines", header("1s") + &"\n".repeat(1 << 20)),
        ("repeated lines", header("1s") + &line(0, "").repeat(9000)),
        ("empty objects", header("1s") + &line(0, &template(30_000))),
        ("a long interval", header("24h") + &line(0, "")),
        ("ever new nodes", header("1s") + &ever_new_nodes),
        ("a long header", format!("[{}0]", "0,".repeat(40_000))),
    ] {
        let refusal = read(text).expect_err(case).to_string();
        assert!(refusal.contains("the limit of"), "{case}: {refusal}");
    }
}

#[tokio::test]
async fn frames_are_lost_only_if_their_segment_ends_while_the_store_fails() {
    let home = tempfile::tempdir().unwrap();
    let [folder, away] = ["recording", "away"].map(|name| home.path().join(name));
    let bucket = Bucket::create(&Location::Local(folder.clone())).unwrap();
    let limits = Limits {
        rotate_every: 4 * MINUTE,
        max_size: None,
    };
    let mut writer = Writer::new(bucket, Source::Live, MINUTE, limits);
    for minute in 0..7 {
        match minute {
            2 => fs::rename(&folder, &away).unwrap(),
            6 => fs::rename(&away, &folder).unwrap(),
            _ => {}
        }
        _ = writer.rotate_for(frame(minute).at).await;
        writer.push(&frame(minute)).unwrap();
        _ = writer.flush().await;
    }
    assert_eq!(
        cores(&timeline(&folder, 1, None).await),
        [0.0, 1.0, 4.0, 5.0, 6.0]
    );
    assert_eq!((writer.tally().stored, writer.tally().lost), (5, 2));
}

#[test]
fn later_keys_are_kept_and_a_reservation_is_taken_off_a_nodes_usage_once() {
    let mut frame = frame(2);
    let (node, used) = &mut frame.nodes[0];
    *used = Some(Usage {
        cpu: 5.0,
        memory: 4096.0,
    });
    let node = Arc::make_mut(node);
    node.reserved = Resources {
        millicores: 1000,
        bytes: 1 << 30,
    };
    node.scale_down_disabled = true;
    let mobility = &mut Arc::make_mut(&mut frame.pods[0].0.template).mobility;
    (mobility.safe_to_evict, mobility.inline_csi_drivers) = (true, vec!["keys".into()]);

    let line = serde_json::to_string(&Encoder::default().encode(&frame)).unwrap();
    let header = VERSION_1.lines().next().unwrap();
    let (read, _) = frames_of(format!("{header}\n{line}\n").as_bytes()).unwrap();
    assert_eq!(read, [frame]);
    let timeline = Timeline::of(read.into_iter(), MINUTE);
    let node = timeline.steps[0].node(0).unwrap();
    assert_eq!(
        node.used,
        Some(Usage {
            cpu: 4.0,
            memory: 1024.0
        })
    );
    assert_eq!(node.spec.reserved, Resources::default());
}

#[test]
fn containers_are_stored_once_a_segment_and_a_step_keeps_their_highest_memory() {
    let with_containers = |minute: u32| {
        let mut frame = frame(minute);
        let workload = frame.pods[0].0.template.workload.clone();
        let resources = serde_json::json!({"workload": workload, "containers": [{"name": "main"}]});
        frame.manifests = Arc::new(Manifests {
            workloads: vec![serde_json::from_value(resources).unwrap()],
            namespaces: Vec::new(),
        });
        frame.containers = vec![ContainerReading {
            container: resources::ContainerKey {
                workload,
                name: "main".into(),
            },
            usage: Some(Usage {
                cpu: minute as f32,
                memory: 1024.0 * (9 - minute) as f32,
            }),
            oom_killed: minute == 3,
        }];
        frame
    };
    let mut encoder = Encoder::default();
    let mut text = format!("{}\n", VERSION_1.lines().next().unwrap());
    for minute in 0..4 {
        text += &(serde_json::to_string(&encoder.encode(&with_containers(minute))).unwrap() + "\n");
    }
    assert_eq!(text.matches("\"main\"").count(), 2);

    let mut builder = Builder::new(2 * MINUTE, None);
    for frame in frames_of(text.as_bytes()).unwrap().0 {
        builder
            .add(frame, MINUTE, &ExpansionBudget::default())
            .unwrap();
    }
    let stored = builder.finish().unwrap().resources;
    let history = stored.containers.values().next().unwrap();
    let readings = Vec::from_iter(
        history
            .readings
            .iter()
            .map(|(step, it)| (*step, it.cpu, it.memory)),
    );
    assert_eq!(readings, [(0, 0.5, 9216.0), (1, 2.5, 7168.0)]);
    assert_eq!(
        (history.oom_killed_at, stored.workloads.len()),
        (Some(1), 1)
    );
}
