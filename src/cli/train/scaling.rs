//! `trimtab train scaling`: trains the agents' actor and writes it as ONNX.

use std::path::PathBuf;

use anyhow::Context;

use super::results::{watch_progress, write_curve, write_model};
use crate::cli::Failure;
use crate::cli::flags::Services;
use crate::cli::output::{all_written, check_writable};
use crate::flags::within;
use crate::model::ScalingNetwork;
use crate::sim::scaling::STEP;
use crate::store::requests::Requests;
use crate::train::scaling;
use crate::train::scaling::curriculum::Curriculum;

const START: &str = "the untrained policy";

#[derive(clap::Args)]
pub struct Args {
    /// Requests to learn from, beside generated load; may be repeated
    #[arg(long, value_name = "FILE")]
    trace: Vec<PathBuf>,
    /// The part of each trace to learn from. Its last fifth is held back in any case
    #[arg(long, default_value_t = 1.0, value_parser = within(0.001..=1.0_f32))]
    data_share: f32,
    #[command(flatten)]
    services: Services,
    /// Where to write the model
    #[arg(long, value_name = "FILE", default_value = "scaling.onnx")]
    out: PathBuf,
    /// Also write the learning curve here, as CSV
    #[arg(long, value_name = "FILE")]
    curve: Option<PathBuf>,
    #[command(flatten)]
    settings: scaling::Hyperparameters,
}

pub fn run(args: Args) -> Result<(), Failure> {
    check_writable(args.curve.iter().chain([&args.out]))?;
    let settings = &args.settings;
    let mut curriculum = Curriculum::generated(settings.seed, args.services.range());
    let mut data = vec!["generated load and call graphs".to_owned()];
    for path in &args.trace {
        let requests = Requests::read(path, STEP).map_err(Failure::input)?;
        let added = curriculum.add(requests, args.data_share);
        added
            .with_context(|| path.display().to_string())
            .map_err(Failure::input)?;
        data.extend(path.file_name().map(|name| name.display().to_string()));
    }

    let trained = scaling::train(settings, &curriculum, watch_progress(settings.steps, START))?;
    let provenance = serde_json::json!({
        "trainer": format!("trimtab {} train scaling", env!("CARGO_PKG_VERSION")),
        "data": data,
        "data_share": args.data_share,
        "services": args.services.range(),
        "hyperparameters": settings,
        "checkpoint": trained.best,
        "curve": trained.curve,
    });
    let onnx = ScalingNetwork::export(&trained.layers, settings.headroom, &provenance.to_string());

    Ok(all_written([
        write_model(&args.out, &onnx, &trained, START),
        write_curve(args.curve.as_deref(), &trained),
    ])?)
}
