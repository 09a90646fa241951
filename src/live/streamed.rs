//! Parses a reply as it arrives. The metrics of a large cluster's pods are some 70 MB, in one page.

use std::io::{self, BufReader, Read};

use anyhow::Result;
use futures::{AsyncBufReadExt, TryFutureExt};
use kube::Client;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

const CHUNKS_AHEAD: usize = 4;

pub async fn request<T: DeserializeOwned + Send + 'static>(
    client: &Client,
    request: axum::http::Request<Vec<u8>>,
) -> Result<T> {
    let mut body = Box::pin(client.request_stream(request).await?);
    let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
    let reader = Chunks {
        chunks,
        current: io::Cursor::default(),
    };
    let parse = tokio::task::spawn_blocking(|| serde_json::from_reader(BufReader::new(reader)));
    // If this is dropped, so is the sender, and the parser's thread is free again.
    let feed = async move {
        loop {
            let chunk = body.fill_buf().await?.to_vec();
            body.consume_unpin(chunk.len());
            if chunk.is_empty() || sender.send(chunk).await.is_err() {
                return anyhow::Ok(());
            }
        }
    };
    let ((), parsed) = tokio::try_join!(feed, parse.err_into())?;
    Ok(parsed?)
}

struct Chunks {
    chunks: mpsc::Receiver<Vec<u8>>,
    current: io::Cursor<Vec<u8>>,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            self.current = io::Cursor::new(self.chunks.blocking_recv().unwrap_or_default());
        }
        self.current.read(buffer)
    }
}
