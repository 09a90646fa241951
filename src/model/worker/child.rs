//! The worker's own side. It sets its limits itself, so they hold even if its parent is gone.

use std::os::fd::AsFd;
use std::time::Duration;
use std::{fs, io, process, thread};

use anyhow::{Context, Result};
use clap::ValueEnum;
use parking_lot::Mutex;
use rustix::process::{Resource, Signal, getpid, getrlimit, kill_process, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::protocol::{Batch, Channel, Load, Reply};
use crate::model::backend::Backend;
use crate::model::limits::{MAX_BATCH_TIME, MAX_LOAD_TIME, MAX_MEMORY_MIB};
use crate::model::{Engine, file, runtime};

/// This is a signal because `exit` would run ONNX Runtime's destructors under a running model.
pub const OUT_OF_TIME: Signal = Signal::VTALARM;
/// An exit status.
pub const OUT_OF_MEMORY: i32 = 3;

const CHECK_EVERY: Duration = Duration::from_millis(100);
/// An error can quote names from the model, which may be of any length.
const MAX_ERROR_CHARS: usize = 1024;

/// The process's CPU time at which the step in progress has overrun.
static DEADLINE: Mutex<Option<Duration>> = Mutex::new(None);

/// Answers the parent on stdin, which is a socket, until the parent closes it.
pub fn serve() -> Result<()> {
    let mut channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into());
    let load: Load = channel.receive(None)?.context("no model")?;
    let engine = Engine::from_str(&load.engine, false).map_err(anyhow::Error::msg)?;
    if engine != Engine::BuiltIn {
        runtime::preload();
    }
    thread::Builder::new().spawn(enforce_deadline)?;
    lower_limit(Resource::Core, 0)?;
    // Other systems do not count mapped memory against this limit.
    if cfg!(target_os = "linux") {
        lower_limit(Resource::Data, data_size()? + (MAX_MEMORY_MIB << 20))?;
    }

    let (backend, mut reply) = step(MAX_LOAD_TIME, || {
        let graph = file::decode(&load.onnx).ok().and_then(|model| model.graph);
        let layers = graph.and_then(|graph| file::dense_layers(&graph));
        Backend::load(&load.onnx, layers.as_deref(), engine).map_err(|cause| cause.to_string())
    });
    reply.is_built_in = matches!(backend, Some(Backend::BuiltIn(_)));
    channel.send(&reply)?;
    let Some(mut backend) = backend else {
        return Ok(());
    };
    let (inputs, outputs) = (load.inputs as usize, load.outputs as usize);
    drop(load);
    while let Ok(Some(Batch { values })) = channel.receive(None) {
        let (values, mut reply) = step(MAX_BATCH_TIME, || backend.run(&values, inputs, outputs));
        reply.values = values.unwrap_or_default();
        channel.send(&reply)?;
    }
    Ok(())
}

/// Does `work`, and ends the process if it overruns. The reply has its error and its CPU time.
fn step<T>(limit: Duration, work: impl FnOnce() -> Result<T, String>) -> (Option<T>, Reply) {
    let started = cpu_time();
    *DEADLINE.lock() = Some(started + limit);
    let result = work();
    let error = result.as_ref().err();
    if error.is_some_and(|error| runtime::is_out_of_memory(error)) {
        process::exit(OUT_OF_MEMORY);
    }
    *DEADLINE.lock() = None;
    let reply = Reply {
        error: error.map(|error| error.chars().take(MAX_ERROR_CHARS).collect()),
        cpu_micros: cpu_time().saturating_sub(started).as_micros() as u64,
        ..Reply::default()
    };
    (result.ok(), reply)
}

/// `RLIMIT_CPU` would not do, since it counts whole seconds and dumps core.
fn enforce_deadline() {
    loop {
        thread::sleep(CHECK_EVERY);
        if DEADLINE.lock().is_some_and(|at| cpu_time() > at) {
            _ = kill_process(getpid(), OUT_OF_TIME);
            // The signal has no effect if this process inherited it as ignored.
            thread::sleep(CHECK_EVERY);
            process::abort();
        }
    }
}

fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default()
}

fn lower_limit(resource: Resource, to: u64) -> io::Result<()> {
    let mut limit = getrlimit(resource);
    limit.current = Some(limit.current.map_or(to, |current| current.min(to)));
    Ok(setrlimit(resource, limit)?)
}

/// The bytes that already count against `RLIMIT_DATA`, most of which the allocator has only reserved.
fn data_size() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmData:")?.strip_suffix("kB"));
    Ok(kibibytes.context("no VmData")?.trim().parse::<u64>()? << 10)
}

#[test]
#[ignore = "it is the worker of the other unit tests, whose program has no subcommands"]
fn as_a_test() {
    _ = serve();
}
