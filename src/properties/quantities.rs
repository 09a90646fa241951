//! Kubernetes quantities, such as `250m` and `1Gi`.

use proptest::sample::select;

use super::*;
use crate::cluster::parse_quantity;

#[test]
fn a_quantity_has_its_exact_value_or_is_out_of_range() {
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P"]
        .into_iter()
        .zip(-3..);
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi"].into_iter().zip(1..);
    let suffixes: Vec<_> = (decimal.map(|(suffix, power)| (suffix, 1000_f64.powi(power))))
        .chain(binary.map(|(suffix, power)| (suffix, 1024_f64.powi(power))))
        .chain([("e3", 1e3), ("E-2", 1e-2), ("e+12", 1e12)])
        .collect();
    let numbers = r"\+?([0-9]{1,7}(\.[0-9]{1,4})?|\.[0-9]{1,4})";
    for_all(
        2000,
        (numbers, select(suffixes)),
        |(number, (suffix, unit))| {
            let expected = number.parse::<f64>().unwrap() * unit;
            match parse_quantity(&format!("{number}{suffix}")) {
                Ok(value) => assert!((value - expected).abs() <= 1e-12 * expected, "{value}"),
                Err(cause) => assert!(expected > 1e15, "{cause}"),
            }
        },
    );
}

#[test]
fn no_text_gives_a_quantity_that_is_negative_or_absurd() {
    let texts = prop_oneof![
        edge_case_text(),
        "[-+.]{0,2}[0-9]{0,20}[-+.eEiKMmn0-9]{0,4}"
    ];
    for_all_accepted(
        5000,
        texts,
        |text| parse_quantity(text).ok(),
        |text, value| {
            assert!((0.0..=1e15).contains(&value));
            assert!(value == 0.0 || !text.starts_with('-'), "{value}");
        },
    );
}
