//! Parses a reply as it arrives. The metrics of a large cluster's pods are some 70 MB, in one reply.

use std::io::{self, BufReader, Read};

use anyhow::Result;
use futures::{Stream, TryFutureExt, TryStreamExt};
use tokio::sync::mpsc;

const CHUNKS_AHEAD: usize = 4;

/// Runs `parser` on a thread that may block. If reading the body fails, that error is returned
/// and not the parser's.
pub async fn parse<T: Send + 'static>(
    body: impl Stream<Item = Result<Vec<u8>>>,
    parser: impl FnOnce(BufReader<Chunks>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
    let reader = BufReader::new(Chunks {
        chunks,
        current: io::Cursor::default(),
    });
    let parse = tokio::task::spawn_blocking(|| parser(reader));
    // If this is dropped, so is the sender, and the parser's thread is free again.
    let feed = async move {
        let mut body = std::pin::pin!(body);
        while let Some(chunk) = body.try_next().await?
            && sender.send(chunk).await.is_ok()
        {}
        anyhow::Ok(())
    };
    tokio::try_join!(feed, parse.err_into())?.1
}

pub struct Chunks {
    chunks: mpsc::Receiver<Vec<u8>>,
    current: io::Cursor<Vec<u8>>,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64
            && let Some(chunk) = self.chunks.blocking_recv()
        {
            self.current = io::Cursor::new(chunk);
        }
        self.current.read(buffer)
    }
}
