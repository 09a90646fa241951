//! What `trimtab train` does besides training: it finds the model to start from and the one to
//! beat, and afterwards evaluates, stores and promotes the candidate.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use crate::cli::{Failure, block_on, load_config, replay};
use crate::decide::objective::{Objective, Weights};
use crate::flags::{duration, within};
use crate::model::{Engine, Kind, Layer, failed_promotion_gate};
use crate::store::bucket::{Bucket, Location};
use crate::store::models::{Digest, Entry, ModelRegistry};
use crate::train::validation::{Models, Periods, Validation};

const STALE_AFTER_DAYS: i64 = 7;

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    #[command(flatten)]
    pub source: replay::Source,
    /// Fine-tune this ONNX file, or `shipped` [default with --recording: the current model]
    #[arg(long, value_name = "MODEL")]
    from: Option<PathBuf>,
    /// The part of the recording, at its end, that is kept from training to evaluate the candidate
    #[arg(long, value_name = "SHARE", default_value_t = 0.25, requires = "recording", value_parser = within(0.05..=0.75))]
    hold_back: f64,
    /// No candidate passes on less held-back time than this
    #[arg(long, value_name = "TIME", default_value = "6h", requires = "recording", value_parser = duration::parse)]
    min_held_back: Duration,
    /// By what part of their cost it must beat the current model and the analytic policy there
    #[arg(long, value_name = "SHARE", default_value_t = 0.01, requires = "recording", value_parser = within(0.0..=0.9))]
    margin: f64,
    /// The model store, a folder or s3://BUCKET/PREFIX. It says which model is current, and gets a candidate that passes
    #[arg(long, value_name = "PATH", requires = "recording")]
    pub store: Option<Location>,
    /// Also make a candidate that passes the store's current model
    #[arg(long, requires = "store")]
    promote: bool,
}

/// Everything that can be read and checked before training.
pub struct Setup {
    pub start: Option<Start>,
    /// The Q-network that a migration policy moves by.
    pub placement: Vec<u8>,
    current: Vec<u8>,
    /// The store's state when the current model was taken from it.
    head: Option<Entry>,
}

pub struct Start {
    pub digest: Digest,
    pub layers: Vec<Layer>,
    pub reward: Weights,
}

/// A candidate that has failed must not take the place of a model that may be in service.
pub fn may_write(onnx: &[u8], path: &Path) -> bool {
    let is_usable = |old: Vec<u8>| Kind::of(&old).is_some() && !failed_promotion_gate(&old);
    let keep_old =
        failed_promotion_gate(onnx) && path.is_file() && std::fs::read(path).is_ok_and(is_usable);
    if keep_old {
        println!("Left {} as it was.", path.display());
    }
    !keep_old
}

fn read_validated(kind: Kind, path: &Path) -> Result<Vec<u8>> {
    let onnx = kind.read(Some(path).filter(|&path| path != "shipped" || path.exists()))?;
    kind.validate(&onnx, Engine::Auto)
        .map_err(|cause| cause.in_file(path))?;
    Ok(onnx)
}

impl Flags {
    /// `placement` is the file given for a migration policy's Q-network.
    pub fn set_up(&self, kind: Kind, placement: Option<&Path>) -> Result<Setup, Failure> {
        let own = load_config(self.source.config.as_deref())?.model;
        let current = async |kind: Kind| {
            let registry = self.registry(kind)?;
            let head = match &registry {
                Some(registry) => registry.head().await?,
                None => None,
            };
            let onnx = match registry.zip(head.as_ref().and_then(|head| head.digest.as_ref())) {
                Some((registry, digest)) => registry.fetch(digest).await?.into(),
                None => own.own(kind)?,
            };
            anyhow::Ok((onnx, head))
        };
        let set_up = async {
            let from = self
                .from
                .as_deref()
                .map(|path| read_validated(kind, path))
                .transpose()?;
            let (mut incumbent, head) = current(kind).await?;
            let start = match &from {
                Some(onnx) => Some(Start::of(kind, onnx)?.context(
                    "--from: only a dense network that trimtab exported can be trained further",
                )?),
                // A current model from elsewhere can be beaten, though not fine-tuned.
                None if self.source.recording.is_some() => {
                    Start::of(kind, &incumbent)?.or(Start::of(kind, &kind.read(None)?)?)
                }
                None => None,
            };
            if let (Some(from), None) = (from, &self.store) {
                incumbent = from;
            }
            let placement = match placement {
                Some(path) => Kind::Placement.read(Some(path))?,
                None if kind == Kind::Migration => current(Kind::Placement).await?.0,
                None => Vec::new(),
            };
            anyhow::Ok(Setup {
                start,
                placement,
                current: incumbent,
                head,
            })
        };
        block_on(async { set_up.await.map_err(Failure::input) })
    }

    pub fn periods(&self) -> Result<Option<Periods>, Failure> {
        let Some(location) = &self.source.recording else {
            return Ok(None);
        };
        let mut terms = self.source.terms()?;
        // A model only ever balances; under `pack` it does so among fewer nodes.
        terms.placement.objective = Objective::Balance;
        let periods = Periods::new(self.source.read(location, None, terms)?, self.hold_back);
        let periods = periods
            .with_context(|| location.to_string())
            .map_err(Failure::input)?;
        let days = jiff::Timestamp::now()
            .duration_since(periods.end())
            .as_hours()
            / 24;
        if days >= STALE_AFTER_DAYS {
            eprintln!(
                "warning: the recording ended {days} days ago, so the gate says little about the cluster as it is now"
            );
        }
        if periods.held_back() < self.min_held_back {
            let [held, minimum] =
                [periods.held_back(), self.min_held_back].map(humantime::format_duration);
            eprintln!(
                "warning: only {held} is held back and --min-held-back is {minimum}, so the gate will fail"
            );
        }
        Ok(Some(periods))
    }

    fn registry(&self, kind: Kind) -> Result<Option<ModelRegistry>> {
        let registry = |location| Ok(ModelRegistry::new(Bucket::create(location)?, kind.name()));
        self.store.as_ref().map(registry).transpose()
    }

    /// Writes the gate's result into the candidate, so that a failed one is not promoted later by mistake.
    pub fn evaluate(
        &self,
        kind: Kind,
        setup: &Setup,
        periods: &Periods,
        onnx: &mut Vec<u8>,
    ) -> Result<Validation> {
        let models = |onnx| match kind {
            Kind::Placement => Models {
                placement: Some(onnx),
                migration: None,
            },
            Kind::Migration => Models {
                placement: Some(&setup.placement),
                migration: Some(onnx),
            },
            Kind::Scaling => unreachable!("`train scaling` reads no recording"),
        };
        eprintln!("Replaying the held-back period.");
        let validation = periods.evaluate(
            models(&onnx[..]),
            models(&setup.current),
            self.margin,
            self.min_held_back,
        )?;
        validation.write_to(onnx)?;
        Ok(validation)
    }

    /// Prints the gate's result, and stores or promotes a candidate that passed.
    pub fn report_and_store(
        &self,
        kind: Kind,
        setup: &Setup,
        validation: &Validation,
        onnx: Vec<u8>,
    ) -> Result<(), Failure> {
        println!(
            "On the held-back period, {} to {}, the objective (lower is better) is {:.4} for the candidate, \
             {:.4} for the current model and {:.4} for the analytic policy.",
            validation.held_back_from,
            validation.held_back_to,
            validation.candidate,
            validation.current,
            validation.analytic
        );
        let margin = 100.0 * validation.margin;
        if validation.too_short {
            println!(
                "Gate failed: that period is shorter than --min-held-back, so the candidate is not promoted."
            );
            return Ok(());
        }
        if !validation.passed {
            println!(
                "Gate failed: the candidate does not beat both by {margin}%, so it is not promoted."
            );
            return Ok(());
        }
        println!("Gate passed: the candidate beats both by more than {margin}%.");
        block_on(async {
            let (Some(registry), Some(store)) = (self.registry(kind)?, &self.store) else {
                return Ok(());
            };
            kind.validate(&onnx, Engine::Auto)?;
            let digest = registry.add(onnx.into()).await?;
            if self.promote {
                let promoted = registry.promote(&digest, setup.head.as_ref()).await;
                promoted.map_err(|cause| anyhow!("stored {digest}, but {cause:#}"))?;
                println!("Promoted {digest} in {store}.");
            } else {
                println!(
                    "Stored it without promoting it. To do that: trimtab model promote {digest} --store {store}"
                );
            }
            Ok(())
        })
    }
}

impl Setup {
    pub fn layers(&self) -> Option<&[Layer]> {
        self.start.as_ref().map(|start| &start.layers[..])
    }
}

impl Start {
    fn of(kind: Kind, onnx: &[u8]) -> Result<Option<Self>> {
        Ok(kind.layers(onnx)?.map(|(layers, reward)| Self {
            digest: Digest::of(onnx),
            layers,
            reward,
        }))
    }
}
