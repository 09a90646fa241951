//! The messages between a worker and its parent: one `Load`, then any number of `Batch`es, each
//! with one `Reply`.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use prost::Message;

/// A socket takes no timeout of zero.
const MIN_TIMEOUT: Duration = Duration::from_micros(1);

#[derive(Message)]
pub struct Load {
    #[prost(bytes = "vec", tag = "1")]
    pub onnx: Vec<u8>,
    #[prost(string, tag = "2")]
    pub engine: String,
    #[prost(uint32, tag = "3")]
    pub inputs: u32,
    #[prost(uint32, tag = "4")]
    pub outputs: u32,
}

#[derive(Message)]
pub struct Batch {
    #[prost(float, repeated, tag = "1")]
    pub values: Vec<f32>,
}

#[derive(Message)]
pub struct Reply {
    #[prost(float, repeated, tag = "1")]
    pub values: Vec<f32>,
    #[prost(string, optional, tag = "2")]
    pub error: Option<String>,
    #[prost(uint64, tag = "3")]
    pub cpu_micros: u64,
    #[prost(bool, tag = "4")]
    pub is_built_in: bool,
}

/// Carries messages, each after its length.
pub struct Channel {
    socket: UnixStream,
    /// The part of a message that has arrived, which is kept across a timeout.
    received: Vec<u8>,
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self {
            socket,
            received: Vec::new(),
        }
    }

    pub fn send(&mut self, message: &impl Message) -> io::Result<()> {
        let mut frame = message.encoded_len().to_ne_bytes().to_vec();
        message.encode(&mut frame)?;
        self.socket.write_all(&frame)
    }

    /// Returns `None` if the deadline passes. A message that has already arrived is returned even
    /// then, since it may be this process that was held up.
    pub fn receive<M: Message + Default>(
        &mut self,
        deadline: Option<Instant>,
    ) -> io::Result<Option<M>> {
        let mut buffer = [0; 16 << 10];
        loop {
            if let Some((length, body)) = self.received.split_first_chunk()
                && body.len() >= usize::from_ne_bytes(*length)
            {
                let message = M::decode(body)?;
                self.received = Vec::new();
                return Ok(Some(message));
            }
            if let Some(deadline) = deadline {
                let left = deadline.saturating_duration_since(Instant::now());
                self.socket.set_read_timeout(Some(left.max(MIN_TIMEOUT)))?;
            }
            match self.socket.read(&mut buffer) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(count) => self.received.extend(&buffer[..count]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if is_timeout(&error) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }
}

pub fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}
