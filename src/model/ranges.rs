//! The range in which each of a model's features lay while it was trained.

use serde::Serialize;

use super::{LoadError, add_property, property};
use crate::decide::features::FEATURE_COUNT;

const KEY: &str = "trimtab.ranges";
const SHIPPED: &str = include_str!("../../onnx/placement.ranges.json");
/// One row in this many is left out at each end: a model knows little of what it hardly saw.
const RARE: usize = 10_000;

/// The least and the most, for each feature.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ranges(Vec<[f32; 2]>);

impl Ranges {
    pub fn of<'a, const N: usize>(rows: impl Iterator<Item = &'a [f32; N]> + Clone) -> Self {
        let range = |feature: usize| {
            let mut values: Vec<_> = rows.clone().map(|row| row[feature]).collect();
            values.sort_unstable_by(f32::total_cmp);
            let usual = &values[values.len() / RARE..values.len() - values.len() / RARE];
            // Zero is a calm cluster, where every model ranks alike.
            let end = |value: Option<&f32>| value.copied().unwrap_or(0.0);
            [end(usual.first()).min(0.0), end(usual.last()).max(0.0)]
        };
        Self((0..N).map(range).collect())
    }

    /// A placement model that states none is held to the shipped one's.
    pub fn of_placement(onnx: &[u8]) -> Self {
        let stated = Self::stated_in(onnx, FEATURE_COUNT).ok().flatten();
        stated
            .or_else(|| Self::parse(SHIPPED, FEATURE_COUNT))
            .unwrap_or(Self(Vec::new()))
    }

    pub(super) fn stated_in(onnx: &[u8], features: usize) -> Result<Option<Self>, LoadError> {
        let parse = |text: String| {
            Self::parse(&text, features).ok_or_else(|| LoadError::Metadata {
                key: KEY,
                found: text.chars().take(64).collect(),
                expected: format!("a JSON list of {features} pairs [least, most]"),
            })
        };
        property(onnx, KEY).map(parse).transpose()
    }

    fn parse(text: &str, features: usize) -> Option<Self> {
        let ranges: Vec<[f32; 2]> = serde_json::from_str(text).ok()?;
        (ranges.len() == features && ranges.iter().all(|[least, most]| least <= most))
            .then_some(Self(ranges))
    }

    pub fn state_in(&self, onnx: &mut Vec<u8>) -> serde_json::Result<()> {
        add_property(onnx, KEY, serde_json::to_string(self)?);
        Ok(())
    }

    /// The indices of the row's features that are out of range.
    pub fn strays<'a>(&'a self, row: &'a [f32]) -> impl Iterator<Item = usize> + 'a {
        // Rounding leaves a calm cluster's features a hair off zero.
        const SLACK: f32 = 1e-6;
        let features = row.iter().zip(&self.0).enumerate();
        features
            .filter(|(_, (value, [least, most]))| !(least - SLACK..=most + SLACK).contains(value))
            .map(|(index, _)| index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Kind;

    #[test]
    fn a_model_is_held_to_the_ranges_that_it_states_or_else_the_shipped_ones() {
        let mut onnx = Kind::Placement.read(None).unwrap();
        let strays = |onnx: &[u8], level| {
            Ranges::of_placement(onnx)
                .strays(&[level; FEATURE_COUNT])
                .count()
        };
        assert_eq!(
            (strays(&onnx, 0.02), strays(&onnx, 1e4)),
            (0, FEATURE_COUNT)
        );
        let seen = [[0.005; FEATURE_COUNT], [0.01; FEATURE_COUNT]];
        Ranges::of(seen.iter()).state_in(&mut onnx).unwrap();
        assert_eq!(
            (strays(&onnx, 0.0), strays(&onnx, 0.02)),
            (0, FEATURE_COUNT)
        );
    }
}
