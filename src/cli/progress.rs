//! Progress of long work, on stderr.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// Without a terminal to draw a bar on, a line of progress is printed this often.
const REPORT_INTERVAL: Duration = Duration::from_secs(2);

/// The bar is drawn only on a terminal, and is cleared when it is dropped.
pub fn bar(length: usize) -> ProgressBar {
    styled(length as u64, "{bar:40} {pos}/{len}, {eta} left")
}

/// `work` counts the bytes that it has read on the bar.
pub fn reading<T>(bytes: u64, work: impl FnOnce(&ProgressBar) -> T) -> T {
    let bar = &styled(bytes, "{bar:40} {bytes}/{total_bytes}, {eta} left");
    let (working, done) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        if !io::stderr().is_terminal() {
            scope.spawn(move || {
                let mut reported = None;
                while done.recv_timeout(REPORT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    let percent = 100 * bar.position() / bytes.max(1);
                    if reported.replace(percent) != Some(percent) {
                        eprintln!("{}% read", percent.min(100));
                    }
                }
            });
        }
        let result = work(bar);
        drop(working);
        bar.finish_and_clear();
        result
    })
}

fn styled(length: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template);
    ProgressBar::new(length).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}
