//! Files that trimtab reads and writes: traces, recordings, and the store that models are kept in.

pub mod bucket;
pub mod calls;
pub mod import;
pub mod input;
pub mod models;
pub mod network;
pub mod output;
pub mod prices;
pub mod recording;
pub mod requests;
pub mod trace;

use std::borrow::Cow;

/// Escapes a CSV cell so that a spreadsheet does not run it as a formula.
pub fn escape_formula(text: &str) -> Cow<'_, str> {
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        Cow::Owned(format!("'{text}"))
    } else {
        Cow::Borrowed(text)
    }
}
