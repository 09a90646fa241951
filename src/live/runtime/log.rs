//! Keeps the log readable, whatever fails again and again, and whatever users have written.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use tracing::warn;

/// Keeps a loop that fails the same way every second from flooding the log.
#[derive(Default)]
pub struct RateLimitedLog(Option<(String, Instant)>);

impl RateLimitedLog {
    pub fn warn(&mut self, message: String) {
        if self
            .0
            .as_ref()
            .is_none_or(|(last, at)| *last != message || at.elapsed() > Duration::from_secs(600))
        {
            warn!("{message}");
            self.0 = Some((message, Instant::now()));
        }
    }
}

/// Escapes the line breaks within an event, so that quoted text cannot forge a line.
pub struct OneLine<W>(pub W);

impl<W: Write> Write for OneLine<W> {
    /// The subscriber writes each event in one call.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event);
        let line = text
            .trim_end_matches('\n')
            .replace('\n', r"\n")
            .replace('\r', r"\r");
        self.0.write_all(format!("{line}\n").as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
