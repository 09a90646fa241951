//! Seeded property tests of the parsers, and the means to make input for them. Those of the
//! cluster's edge are in `live/properties`.

mod files;
mod quantities;

use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

const EDGE_CASE_TEXTS: [&str; 24] = [
    "",
    " ",
    "0",
    "-1",
    "1e9",
    "1e39",
    "1e400",
    "NaN",
    "+Inf",
    "999Pi",
    "1n",
    "0.5",
    "true",
    "a/b=c,d",
    "\"",
    "\n",
    "\0",
    "é✓",
    "%s{}",
    "18446744073709551615s",
    "584942417355y",
    "9999-12-30T00:00:00Z",
    "0001-01-01T00:00:00Z",
    "1970-01-01T00:00:00Z",
];

/// Gives `proptest!` the same inputs every time.
pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        ..ProptestConfig::default()
    }
}

/// Runs `test`, which panics if a property is broken, on the same inputs every time.
pub fn for_all<S: Strategy>(cases: u32, inputs: S, test: impl Fn(S::Value)) {
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        test(input);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}

/// As `for_all`, for a parser that must not panic. Whatever it accepts goes to `check`, and the
/// inputs must be such that it accepts some and refuses some.
pub fn for_all_accepted<S: Strategy, T>(
    cases: u32,
    inputs: S,
    parse: impl Fn(&S::Value) -> Option<T>,
    check: impl Fn(&S::Value, T),
) {
    let accepted = Cell::new(0);
    for_all(cases, inputs, |input| {
        if let Some(parsed) = parse(&input) {
            accepted.set(accepted.get() + 1);
            check(&input, parsed);
        }
    });
    let accepted = accepted.get();
    let few = cases.div_ceil(50);
    assert!(
        (few..cases - few).contains(&accepted),
        "{accepted} of {cases} were accepted"
    );
}

#[test]
#[should_panic(expected = "0 of 10 were accepted")]
fn a_parser_that_refuses_everything_fails_its_property() {
    for_all_accepted(10, any::<u8>(), |_| None::<()>, |_, ()| {});
}

pub fn edge_case_text() -> impl Strategy<Value = String> {
    prop_oneof![3 => select(&EDGE_CASE_TEXTS).prop_map(String::from), 1 => "\\PC{0,12}"]
}

/// A few bytes overwritten, inserted or removed, or the end cut off.
pub fn damaged(original: impl Into<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let original = original.into();
    let edit = (any::<Index>(), 0..10, any::<u8>(), edge_case_text());
    vec(edit, 1..4).prop_map(move |edits| {
        let mut bytes = original.clone();
        for (at, kind, byte, text) in edits {
            let at = at.index(bytes.len() + 1);
            let some = at..bytes.len().min(at + 1 + usize::from(byte % 8));
            match kind {
                0 => bytes.truncate(at),
                1..=2 => drop(bytes.drain(some)),
                3..=5 => drop(bytes.splice(at..at, text.bytes())),
                _ => bytes
                    .iter_mut()
                    .skip(at)
                    .take(1)
                    .for_each(|old| *old = byte),
            }
        }
        bytes
    })
}

/// JSON that is damaged, or has a few values replaced, mostly by edge cases of their own type.
pub fn mutated_json(original: Value) -> impl Strategy<Value = Vec<u8>> {
    let numbers = json!([
        0,
        -1,
        0.5,
        1e-40,
        1e39,
        -1e308,
        i32::MAX,
        u32::MAX,
        i64::MAX,
        i64::MIN,
        u64::MAX
    ]);
    let others = json!([null, true, 7, "text", [], {}, [[]], [{}]]);
    let one_of = |list: Value| select(list.as_array().cloned().unwrap_or_default());
    let edit = (
        any::<Index>(),
        0..5,
        edge_case_text(),
        one_of(numbers),
        one_of(others),
    );
    let mut places = Vec::new();
    pointers(&original, "", &mut places);
    let text = original.to_string();
    let replaced = vec(edit, 1..4).prop_map(move |edits| {
        let mut document = original.clone();
        for (place, kind, text, number, other) in edits {
            if let Some(value) = document.pointer_mut(place.get::<String>(&places)) {
                *value = match value {
                    Value::String(_) if kind > 0 => text.into(),
                    Value::Number(_) if kind > 0 => number,
                    _ => other,
                };
            }
        }
        document.to_string().into_bytes()
    });
    prop_oneof![4 => replaced, 1 => damaged(text)]
}

fn pointers(value: &Value, own: &str, found: &mut Vec<String>) {
    found.push(own.to_owned());
    for (key, child) in value.as_object().into_iter().flatten() {
        pointers(child, &format!("{own}/{}", key.replace('/', "~1")), found);
    }
    for (index, child) in value.as_array().into_iter().flatten().enumerate() {
        pointers(child, &format!("{own}/{index}"), found);
    }
}
