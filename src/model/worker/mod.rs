//! Runs a model in a child process, where its time and memory can be limited.
//!
//! ONNX Runtime cannot do that itself. Its `terminate` flag is read only between operators, its
//! arena's limit does not cover constant folding, and a crash in it would end the server.

mod child;
mod process;
mod protocol;

use std::io;
use std::time::{Duration, Instant};

pub use self::child::serve;
pub use self::process::{WORKER_COMMAND, WorkerProcess};
use self::protocol::{Batch, Channel, Load, Reply};
use super::file::Signature;
use super::limits::{CallLimit, MAX_BATCH_ROWS, MAX_SILENCE, Overrun};
use super::{Engine, LoadError};

/// The parent's end of a worker. Dropping it ends the process.
pub struct Worker {
    channel: Channel,
    process: WorkerProcess,
    engine: Engine,
    inputs: usize,
    call_limit: Option<CallLimit>,
    /// The CPU time of the latest call, so far.
    call_time: Duration,
    /// When a call gave up on the batch that the worker still has.
    late_since: Option<Instant>,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Stopped(#[from] Overrun),
    #[error("the model did not answer in time")]
    Late,
    #[error("{0}")]
    Engine(String),
}

impl Worker {
    pub fn start(signature: Signature, onnx: &[u8], engine: Engine) -> Result<Self, LoadError> {
        let (process, socket) = WorkerProcess::spawn().map_err(LoadError::NoWorker)?;
        let mut worker = Self {
            channel: Channel::new(socket),
            process,
            engine,
            inputs: signature.inputs,
            call_limit: None,
            call_time: Duration::ZERO,
            late_since: None,
        };
        let load = Load {
            onnx: onnx.to_vec(),
            engine: engine.to_string(),
            inputs: signature.inputs as u32,
            outputs: signature.outputs as u32,
        };
        let reply = worker
            .exchange(&load, None)
            .map_err(|cause| LoadError::Run(cause.to_string()))?;
        if let Some(cause) = reply.error {
            return Err(LoadError::InWorker(cause));
        }
        worker.engine = if reply.is_built_in {
            Engine::BuiltIn
        } else {
            Engine::OnnxRuntime
        };
        Ok(worker)
    }

    pub fn engine(&self) -> Engine {
        self.engine
    }

    pub fn limit_calls(&mut self, limit: CallLimit) -> WorkerProcess {
        self.call_limit = Some(limit);
        self.process.clone()
    }

    pub fn run(&mut self, values: &[f32]) -> Result<Vec<f32>, CallError> {
        self.discard_late_reply()?;
        self.call_time = Duration::ZERO;
        let deadline = self.call_limit.map(|limit| Instant::now() + limit.timeout);
        let mut outputs = Vec::new();
        for batch in values.chunks(MAX_BATCH_ROWS * self.inputs) {
            let values = batch.to_vec();
            let reply = self.exchange(&Batch { values }, deadline)?;
            if let Some(cause) = reply.error {
                return Err(CallError::Engine(cause));
            }
            outputs.extend(reply.values);
        }
        Ok(outputs)
    }

    /// Fails at once while the worker is still busy, so that only one call waits for a model that hangs.
    fn discard_late_reply(&mut self) -> Result<(), CallError> {
        let Some(since) = self.late_since else {
            return Ok(());
        };
        match self.receive(Instant::now())? {
            Some(_) => {
                self.late_since = None;
                Ok(())
            }
            None if since.elapsed() > MAX_SILENCE => Err(self.process.stop(Overrun::Silent).into()),
            None => Err(CallError::Late),
        }
    }

    fn exchange(
        &mut self,
        request: &impl prost::Message,
        deadline: Option<Instant>,
    ) -> Result<Reply, CallError> {
        let sent = self.channel.send(request);
        sent.map_err(|error| self.explain(&error))?;
        if let Some(deadline) = deadline {
            let reply = self.receive(deadline)?;
            self.late_since = reply.is_none().then(Instant::now);
            return reply.ok_or(CallError::Late);
        }
        // The wait is counted in seconds, so that a long SIGSTOP counts as one.
        for _ in 0..MAX_SILENCE.as_secs() {
            if let Some(reply) = self.receive(Instant::now() + Duration::from_secs(1))? {
                return Ok(reply);
            }
        }
        Err(self.process.stop(Overrun::Silent).into())
    }

    fn receive(&mut self, deadline: Instant) -> Result<Option<Reply>, Overrun> {
        let received = self.channel.receive::<Reply>(Some(deadline));
        let Some(reply) = received.map_err(|error| self.explain(&error))? else {
            return Ok(None);
        };
        self.call_time += Duration::from_micros(reply.cpu_micros);
        match self.call_limit {
            Some(limit) if self.call_time > limit.cpu => {
                Err(self.process.stop(Overrun::CallTime(limit.cpu)))
            }
            _ => Ok(Some(reply)),
        }
    }

    /// The socket fails only if the worker has ended or does not read.
    fn explain(&self, error: &io::Error) -> Overrun {
        if protocol::is_timeout(error) {
            self.process.stop(Overrun::Silent)
        } else {
            self.process.reap()
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.process.reap();
    }
}
