//! The file given to `trimtab serve --config`. Each module owns the settings of its section.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytes;
use serde::Deserialize;

use super::admin;
use super::index::{self, second_scheduler};
use super::runtime::setting::{Syntax, section};
use super::runtime::{lease, telemetry};
use super::sources::{Sources, network, prometheus, usage};
use super::{extender, models, rebalancer, recorder, scaler, webhook};
use crate::cluster::{self, Topology};
use crate::decide::objective::Objective;
use crate::decide::place;
use crate::decide::rebalance::settings as rules;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_ROUND_TRIP: Duration = Duration::from_secs(30);

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    objective: Objective,
    #[serde(deserialize_with = "section")]
    pools: place::PoolOverrides,
    #[serde(deserialize_with = "section")]
    pub extender: extender::Settings,
    #[serde(deserialize_with = "section")]
    pub admin: admin::Settings,
    #[serde(deserialize_with = "section")]
    pub usage: usage::Settings,
    #[serde(deserialize_with = "section")]
    pub prometheus: prometheus::Settings,
    #[serde(deserialize_with = "section")]
    pub network: network::Settings,
    #[serde(deserialize_with = "section")]
    pub topology: Topology,
    #[serde(deserialize_with = "section")]
    pub placement: place::Settings,
    #[serde(deserialize_with = "section")]
    pub rebalancer: rebalancer::Settings,
    #[serde(deserialize_with = "section")]
    pub scaling: scaler::Settings,
    #[serde(deserialize_with = "section")]
    pub leader_election: lease::Settings,
    #[serde(deserialize_with = "section")]
    pub model: models::Settings,
    #[serde(deserialize_with = "section")]
    pub recording: recorder::Settings,
    pub second_scheduler: Option<second_scheduler::Settings>,
    pub webhook: Option<webhook::Settings>,
    #[serde(deserialize_with = "section")]
    pub log: telemetry::Settings,
}

pub fn read_text(source: impl Read) -> Result<String> {
    let mut text = String::new();
    DecodeReaderBytes::new(source)
        .take(MAX_FILE_BYTES + 1)
        .read_to_string(&mut text)?;
    ensure!(
        text.len() as u64 <= MAX_FILE_BYTES,
        "larger than the limit of 1 MiB"
    );
    Ok(text)
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let read = || Self::read(File::open(path)?);
        read().with_context(|| format!("config file {}", path.display()))
    }

    /// The file's keys as they are written, with no defaults.
    pub fn load_keys(path: &Path) -> Result<serde_json::Value> {
        let read = || anyhow::Ok(serde_saphyr::from_str(&read_text(File::open(path)?)?)?);
        read().with_context(|| format!("config file {}", path.display()))
    }

    pub fn read(source: impl Read) -> Result<Self> {
        let text = read_text(source)?;
        let mut track = serde_path_to_error::Track::new();
        let parsed = serde_saphyr::with_deserializer_from_str(&text, |yaml| {
            Option::<Self>::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
        });
        let config = parsed.map_err(|error| match track.path() {
            key if key.iter().len() == 0 => anyhow!("{}", error.without_snippet()),
            key => anyhow!("{key}: {}", error.without_snippet()),
        })?;
        let mut config = config.unwrap_or_default();
        config.placement.objective = config.objective;
        config.placement.pools = config.pools.clone();
        config.check_names()?;
        config.check_topology()?;
        config.check()?;
        // Shadow mode tells the scheduler nothing, so it cannot steer a replacement.
        if config.extender.mode == extender::Mode::Shadow
            && config.rebalancer.mode == rebalancer::Mode::Active
        {
            config.rebalancer.mode = rebalancer::Mode::DryRun;
        }
        Ok(config)
    }

    /// Label selectors are checked as they are parsed.
    fn check_names(&self) -> Result<()> {
        let rules = self.rebalancer.rules();
        Syntax::Namespace.check_all("rebalancer.excludedNamespaces", &rules.excluded_namespaces)?;
        Syntax::Namespace.check_all("rebalancer.allow.recreateIn", &rules.allow.recreate_in)?;
        Syntax::DnsSubdomain.check_all(
            "rebalancer.allow.inlineCsiDrivers",
            &rules.allow.inline_csi_drivers,
        )?;
        Syntax::DnsSubdomain.check_all(
            "rebalancer.schedulerNames",
            &self.rebalancer.scheduler_names,
        )?;
        if let Some(second) = &self.second_scheduler {
            Syntax::DnsSubdomain.check("secondScheduler.name", &second.name)?;
            Syntax::Namespace.check("secondScheduler.leaseNamespace", &second.lease_namespace)?;
            Syntax::DnsSubdomain.check("secondScheduler.leaseName", &second.lease_name)?;
        }
        for name in self.pools.keys() {
            Syntax::LabelValue.check("pools", name)?;
        }
        self.network.check_labels()
    }

    fn check_topology(&self) -> Result<()> {
        let topology = &self.topology;
        for (key, label) in [
            ("topology.zoneLabel", &topology.zone_label),
            ("topology.regionLabel", &topology.region_label),
        ] {
            // An empty label turns that level of the topology off.
            if !label.is_empty() {
                Syntax::LabelKey.check(key, label)?;
            }
        }
        for (key, round_trip) in [
            ("topology.sameZone", topology.same_zone),
            ("topology.sameRegion", topology.same_region),
            ("topology.acrossRegions", topology.across_regions),
        ] {
            ensure!(
                round_trip <= MAX_ROUND_TRIP,
                "{key}: a round trip must be at most {MAX_ROUND_TRIP:?}; write ms for milliseconds"
            );
        }
        Ok(())
    }

    /// The rules that involve more than one key.
    fn check(&self) -> Result<()> {
        ensure!(
            self.usage.stale_after > self.usage.interval,
            "usage.staleAfter: must be longer than usage.interval, or every sample would go stale before the next"
        );
        ensure!(
            self.uses_prometheus() || !self.rebalancer.health.is_configured(),
            "rebalancer.health: needs prometheus.url"
        );
        ensure!(
            self.webhook.is_none() || self.second_scheduler.is_some(),
            "webhook: needs secondScheduler, whose Lease it goes by"
        );
        ensure!(
            !self.extender.is_exposed(),
            "extender.listen: anyone who reaches {} could bind pods; set extender.tls, listen on loopback, or set extender.allowPlaintext: true",
            self.extender.listen
        );
        if let Some(second) = self
            .second_scheduler
            .as_ref()
            .filter(|second| !self.rebalancer.scheduler_names.contains(&second.name))
        {
            anyhow::bail!(
                "secondScheduler.name: {} is not among rebalancer.schedulerNames, so its calls would not count",
                second.name
            );
        }
        Ok(())
    }

    /// The gate's rules. A pod whose placement is left to the scheduler cannot be steered, so it stays.
    pub fn rules(&self) -> rules::Settings {
        let mut rules = self.rebalancer.rules();
        let scope = self.extender.scope();
        rules.namespace_selector.0.extend(scope.namespaces.0);
        rules.pod_selector.0.extend(scope.pods.0);
        rules
    }

    pub fn setup(&self) -> admin::Setup {
        admin::Setup {
            extender: self.extender.mode,
            rebalancer: self.rebalancer.mode,
            scaling: self.scaling.mode,
            usage: self.usage.source,
            placement: self.placement.clone(),
            scope: self.extender.scope(),
            rules: self.rules(),
            zone_label: self.topology.zone_label.as_str().into(),
            second_scheduler: self.second_scheduler.clone(),
            has_webhook: self.webhook.is_some(),
            has_extender_tls: self.extender.tls().is_some(),
        }
    }

    pub fn local_check(&self) -> admin::LocalCheck {
        admin::LocalCheck {
            setup: self.setup(),
            index: self.index(),
            sources: self.sources(),
            model: self.model.clone(),
        }
    }

    pub fn index(&self) -> index::Settings {
        index::Settings {
            cluster: self.cluster_settings(),
            scheduler_names: self.rebalancer.scheduler_names.clone(),
            second_scheduler: self.second_scheduler.clone(),
        }
    }

    pub fn sources(&self) -> Result<Sources> {
        Ok(Sources {
            usage: self.usage.clone(),
            network: self.network.clone(),
            prometheus: self.prometheus()?,
        })
    }

    pub fn prometheus(&self) -> Result<Option<prometheus::Prometheus>> {
        self.uses_prometheus()
            .then(|| prometheus::Prometheus::new(&self.prometheus))
            .transpose()
    }

    pub fn measure_by_prometheus(&mut self, url: prometheus::BaseUrl) {
        self.usage.source = usage::SourceKind::Prometheus;
        self.prometheus.url = Some(url);
    }

    fn uses_prometheus(&self) -> bool {
        self.usage.source == usage::SourceKind::Prometheus || self.prometheus.url.is_some()
    }

    pub fn cluster_settings(&self) -> cluster::Settings {
        cluster::Settings {
            stale_after: self.usage.stale_after,
            warm_up: self.usage.warm_up(),
            topology: self.topology.clone(),
        }
    }
}

/// The first YAML block of the manual.
#[cfg(test)]
pub fn listed_defaults() -> &'static str {
    let manual = include_str!("../../../docs/reference/configuration.md");
    let block = manual.split("```yaml\n").nth(1).unwrap();
    block.split("```").next().unwrap()
}

#[cfg(test)]
mod tests;
