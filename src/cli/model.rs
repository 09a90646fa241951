//! `trimtab model`: the model store.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::json;

use super::output::print_columns;
use super::{Failure, block_on};
use crate::model::{Engine, Kind, failed_promotion_gate};
use crate::store::bucket::{Bucket, Location};
use crate::store::models::{Digest, ModelRegistry};

/// Check models, keep them in a store, and choose the one that servers run
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Say whether a server would accept a model, and print its digest
    Check { file: PathBuf },
    /// Check an ONNX file and add it to the store as a version, without promoting it
    #[command(alias = "push", alias = "publish")]
    Add {
        file: PathBuf,
        #[command(flatten)]
        store: Store,
    },
    /// Make a version the current one. Servers swap it in at their next poll
    Promote {
        /// A version's digest or its first six digits, or an ONNX file to add first
        version: String,
        #[command(flatten)]
        store: Store,
        /// Even if it is a candidate that failed the gate of `trimtab train`
        #[arg(long)]
        force: bool,
    },
    /// Undo the last promotion. Run it again to undo the one before
    Rollback {
        #[command(flatten)]
        store: Store,
        #[arg(long, value_enum, default_value = "placement")]
        kind: Kind,
        /// Even to a version that is missing or that cannot be run here
        #[arg(long)]
        force: bool,
    },
    /// Show the versions, which is current, and every promotion and rollback
    List {
        #[command(flatten)]
        store: Store,
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
struct Store {
    /// A folder or s3://BUCKET/PREFIX, as in model.store of the config
    #[arg(long, value_name = "PATH", env = "TRIMTAB_MODEL_STORE")]
    store: Location,
}

impl Store {
    fn open(&self, kind: Kind) -> Result<ModelRegistry> {
        Ok(ModelRegistry::new(Bucket::open(&self.store)?, kind.name()))
    }

    async fn add(&self, kind: Kind, onnx: Vec<u8>) -> Result<Digest> {
        Bucket::create(&self.store)?;
        self.open(kind)?.add(onnx.into()).await
    }

    async fn find(&self, version: &str) -> Result<(Kind, Vec<u8>)> {
        let mut found = Vec::new();
        for kind in Kind::ALL {
            let digests = self.open(kind)?.matching(version).await?;
            found.extend(digests.into_iter().map(|digest| (kind, digest)));
        }
        let (kind, digest) = match &found[..] {
            [only] => only,
            [] => bail!("{version} is not a file, nor a version in {}", self.store),
            _ => bail!("several versions start with {version}; give more digits"),
        };
        Ok((*kind, self.fetch_validated(*kind, digest).await?))
    }

    async fn fetch_validated(&self, kind: Kind, digest: &Digest) -> Result<Vec<u8>> {
        let onnx = self.open(kind)?.fetch(digest).await?;
        kind.validate(&onnx, Engine::Auto)
            .with_context(|| digest.to_string())?;
        Ok(onnx.into())
    }

    async fn promote(&self, version: &str, force: bool) -> Result<String> {
        let (kind, onnx) = if Path::new(version).is_file() || version.ends_with(".onnx") {
            read(Path::new(version))?
        } else {
            self.find(version).await?
        };
        ensure!(
            force || !failed_promotion_gate(&onnx),
            "{version} failed the gate: it did not beat the current model and the analytic policy over a long enough period. --force promotes it anyway"
        );
        let digest = self.add(kind, onnx).await?;
        let registry = self.open(kind)?;
        registry
            .promote(&digest, registry.head().await?.as_ref())
            .await?;
        Ok(format!(
            "Promoted {digest}: it is the current {} model.\n",
            kind.name()
        ))
    }

    async fn list(&self, as_json: bool) -> Result<String> {
        let mut all = json!({});
        let mut text = "kind\tversion\tstate\n".to_owned();
        let mut history = String::new();
        for kind in Kind::ALL {
            let registry = self.open(kind)?;
            let name = kind.name();
            let versions = registry.versions().await?;
            let log = registry.log().await?;
            let current = log.last().and_then(|head| head.digest.as_ref());
            for version in &versions {
                let state = if Some(version) == current {
                    "current"
                } else {
                    "stored"
                };
                writeln!(text, "{name}\t{version}\t{state}")?;
            }
            for entry in &log {
                writeln!(
                    history,
                    "{name}\t{}\t{:?}\t{}",
                    entry.at,
                    entry.action,
                    describe(entry.digest.as_ref())
                )?;
            }
            all[name] = json!({"current": current, "versions": versions, "log": log});
        }
        Ok(if as_json {
            format!("{all:#}\n")
        } else {
            format!("{text}\nkind\ttime\taction\tcurrent from then on\n{history}")
        })
    }
}

fn describe(digest: Option<&Digest>) -> String {
    digest.map_or("each server's own model".into(), Digest::to_string)
}

fn read(file: &Path) -> Result<(Kind, Vec<u8>)> {
    let onnx = Kind::Placement.read(Some(file))?;
    // A model of unknown kind is checked as a placement model, so that the error says what is wrong.
    let kind = Kind::of(&onnx).unwrap_or(Kind::Placement);
    kind.validate(&onnx, Engine::Auto)
        .map_err(|cause| anyhow!(cause.in_file(file)))?;
    Ok((kind, onnx))
}

impl Action {
    async fn perform(self) -> Result<String> {
        match self {
            Self::Check { file } => {
                let (kind, onnx) = read(&file)?;
                let engines = if kind.layers(&onnx)?.is_some() {
                    "either engine"
                } else {
                    "ONNX Runtime only"
                };
                Ok(format!(
                    "{} is a valid {} model, for {engines}.\n",
                    Digest::of(&onnx),
                    kind.name()
                ))
            }
            Self::Add { file, store } => {
                let (kind, onnx) = read(&file)?;
                Ok(format!("{}\n", store.add(kind, onnx).await?))
            }
            Self::Promote {
                version,
                store,
                force,
            } => store.promote(&version, force).await,
            Self::Rollback { store, kind, force } => {
                let validate = async |digest: &Digest| {
                    if !force {
                        store.fetch_validated(kind, digest).await.context(
                            "not rolled back, since servers would refuse the version before \
                             (promote another, or give --force)",
                        )?;
                    }
                    Ok(())
                };
                let current = describe(store.open(kind)?.roll_back(validate).await?.as_ref());
                Ok(format!(
                    "Rolled back: the current {} model is {current}.\n",
                    kind.name()
                ))
            }
            Self::List { store, json } => store.list(json).await,
        }
    }
}

pub fn run(args: Args) -> Result<(), Failure> {
    print_columns(&block_on(async {
        args.action.perform().await.map_err(Failure::input)
    })?)
}
