use serde_json::{Value, json};

use super::*;

fn read(text: &str) -> Result<Config> {
    Config::read(text.as_bytes())
}

#[test]
fn every_key_is_optional() {
    for text in [
        "",
        "# nothing yet\n",
        "{}",
        "---\n",
        "usage:\n",
        "usage: {}\nadmin:\n",
    ] {
        assert_eq!(read(text).unwrap(), Config::default(), "{text:?}");
    }
}

#[test]
fn the_manual_lists_the_default_queries() {
    let manual = include_str!("../../../docs/reference/prometheus.md");
    let block = manual.rsplit("```yaml\n").next().unwrap();
    let listed = read(block.split("```").next().unwrap()).unwrap();
    let compact = |config: Config| format!("{config:?}").replace("\\n", "").replace(' ', "");
    assert_eq!(compact(listed), compact(Config::default()));
}

#[test]
fn a_bare_off_is_a_mode_and_not_a_boolean() {
    assert_eq!(
        read("rebalancer: {mode: off}").unwrap().rebalancer.mode,
        rebalancer::Mode::Off
    );
}

#[test]
fn plaintext_beyond_loopback_can_be_allowed() {
    assert!(
        !read("extender: {listen: '0.0.0.0:8888', allowPlaintext: true}")
            .unwrap()
            .extender
            .is_exposed()
    );
}

#[test]
fn the_objective_reaches_placement_and_has_one_key() {
    assert_eq!(
        read("objective: pack").unwrap().placement.objective,
        Objective::Pack
    );
    assert!(read("placement: {objective: pack}").is_err());
}

#[test]
fn the_manual_lists_the_true_defaults() {
    let listed = listed_defaults();
    assert_eq!(read(listed).unwrap(), Config::default());
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let clean = read("usage:\n  interval: 5s\n").unwrap();
    assert_eq!(clean.usage.interval, Duration::from_secs(5));
    let windows = "\u{feff}usage:\r\n  interval: 5s\r\n";
    assert_eq!(read(windows).unwrap(), clean);
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(Config::read(&utf16[..]).unwrap(), clean);
}

/// Reads a config that sets only the dotted `key`.
fn read_one(key: &str, value: Value) -> Result<Config> {
    let config = key
        .rsplit('.')
        .fold(value, |inner, key| json!({key: inner}));
    read(&config.to_string())
}

#[test]
fn no_duration_takes_a_capital_m_for_months() {
    let sections: Value = serde_saphyr::from_str(listed_defaults()).unwrap();
    let mut keys = vec!["usage.warmUp".to_owned()];
    for (section, settings) in sections.as_object().unwrap() {
        for (key, value) in settings.as_object().into_iter().flatten() {
            if humantime::parse_duration(value.as_str().unwrap_or_default()).is_ok() {
                keys.push(format!("{section}.{key}"));
            }
        }
    }
    assert!(keys.contains(&"rebalancer.minPodAge".into()));
    for key in keys {
        let message = read_one(&key, json!("5M")).unwrap_err().to_string();
        assert!(
            message.starts_with(&key) && message.contains("m for minutes"),
            "{message}"
        );
    }
}

#[test]
fn a_value_that_could_never_match_is_refused_with_its_key() {
    let expression = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    for (key, value) in [
        ("rebalancer.excludedNamespaces", json!("kube-system, prod")),
        (
            "rebalancer.excludedNamespaces",
            json!(["kube-system, prod"]),
        ),
        ("rebalancer.excludedNamespaces", json!(["dev", "prod-*"])),
        ("rebalancer.excludedNamespaces", json!(["Prod"])),
        ("rebalancer.allow.recreateIn", json!(["*"])),
        (
            "rebalancer.schedulerNames",
            json!(["default-scheduler trimtab"]),
        ),
        ("secondScheduler.leaseNamespace", json!("kube_system")),
        ("secondScheduler.leaseName", json!("kube-system/trimtab")),
        ("topology.zoneLabel", json!("zone=a")),
        ("topology.acrossRegions", json!("150m")),
        ("network.fromLabel", json!("node, instance")),
        ("recording.path", json!("s3:/bucket")),
        (
            "extender.podSelector",
            json!({"matchLabels": {"app": "web-*"}}),
        ),
        (
            "extender.podSelector",
            json!({"matchLabels": {"a/b/c": "web"}}),
        ),
        (
            "rebalancer.podSelector",
            expression("tier", "NotIn", &["db,cache"]),
        ),
        ("rebalancer.podSelector", expression("tier", "NotIn", &[])),
        (
            "rebalancer.podSelector",
            expression("tier", "Exists", &["web"]),
        ),
        (
            "rebalancer.namespaceSelector",
            expression("kubernetes.io/metadata.name", "NotIn", &["Prod"]),
        ),
    ] {
        let message = read_one(key, value).unwrap_err().to_string();
        assert!(message.starts_with(key), "{message}");
    }
}

#[test]
fn unusual_values_that_mean_what_they_say_are_accepted() {
    read(
        "
rebalancer:
  cooldown: 0
  keepFor: 2months
  minPodAge: 1h 30m
  excludedNamespaces: [1st-team, '2024']
  schedulerNames: [scheduler.example.com]
  podSelector:
    matchLabels: {app.kubernetes.io/Part_Of: Shop_v1.2, canary: ''}
    matchExpressions: [{key: tier, operator: Exists}]
topology: {regionLabel: ''}
network: {fromLabel: k8s.node.name}
",
    )
    .unwrap();
}

#[test]
fn a_mistake_is_reported_with_its_key_and_cause() {
    for (text, key, cause) in [
        (
            "pools: {gpu: {cpuCeiling: 70}}",
            "pools.gpu.cpuCeiling",
            "write 80% as 0.8",
        ),
        (
            "pools: {gpu: {locality: 0.1}}",
            "pools.gpu.locality",
            "unknown field",
        ),
        ("pools: {gpu-*: {objective: pack}}", "pools", "gpu-*"),
        ("usage: {intervall: 5s}", "usage.intervall", "unknown field"),
        ("usage: {interval: soon}", "usage.interval", "a duration"),
        (
            "usage: {interval: 0s}",
            "usage.interval",
            "between 10ms and 24h",
        ),
        (
            "usage: {interval: 5m}",
            "usage.staleAfter",
            "longer than usage.interval",
        ),
        ("usage: {source: statsd}", "usage.source", "metrics-api"),
        (
            "extender: {listen: nowhere}",
            "extender.listen",
            "socket address",
        ),
        (
            "placement: {cpuCeiling: 85}",
            "placement.cpuCeiling",
            "write 80% as 0.8",
        ),
        (
            "prometheus: {url: 'prometheus:9090'}",
            "prometheus.url",
            "http://",
        ),
        ("rebalancer: {mode: on}", "rebalancer.mode", "dry-run"),
        (
            "rebalancer: {podSelector: {tier: web}}",
            "rebalancer.podSelector.tier",
            "matchLabels",
        ),
        (
            "rebalancer: {windows: [{from: 9am, to: 17:00}]}",
            "rebalancer.windows[0].from",
            "00:00 to 23:59",
        ),
        (
            "rebalancer: {health: {errorQuery: up}}",
            "rebalancer.health",
            "prometheus.url",
        ),
        (
            "extender: {listen: '0.0.0.0:8888'}",
            "extender.listen",
            "allowPlaintext",
        ),
        (
            "extender: {tls: {certFile: a, keyFile: b}}",
            "extender.tls",
            "clientCaFile",
        ),
        (
            "webhook: {certFile: a, keyFile: b}",
            "webhook",
            "secondScheduler",
        ),
        ("admin: {}\nadmin: {}", "admin", "duplicate"),
        ("admin: {}\n---\nusage: {}", "", "document"),
    ] {
        let message = read(text).unwrap_err().to_string();
        assert!(
            message.contains(key) && message.contains(cause),
            "{text:?} gave {message:?}"
        );
    }
}
