//! The range of each feature in a model's training data, for drift detection.

use serde::Serialize;

use super::{LoadError, add_property, property};
use crate::decide::features::Schema;

const KEY: &str = "trimtab.ranges";
const SHIPPED: &str = include_str!("../../onnx/placement.ranges.json");
/// Those of the model that was shipped with that schema.
const SHIPPED_FOR_SCHEMA_2: &str = include_str!("schema-2.ranges.json");
/// One value in this many is trimmed from each end, because a model learns little from rare values.
const TRIM_ONE_IN: usize = 10_000;

/// The minimum and maximum of each feature.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ranges(Vec<[f32; 2]>);

impl Ranges {
    /// Of the first `width` values of each row.
    pub fn of<'a, const N: usize>(
        width: usize,
        rows: impl Iterator<Item = &'a [f32; N]> + Clone,
    ) -> Self {
        let range = |feature: usize| {
            let mut values: Vec<_> = rows.clone().map(|row| row[feature]).collect();
            values.sort_unstable_by(f32::total_cmp);
            let usual =
                &values[values.len() / TRIM_ONE_IN..values.len() - values.len() / TRIM_ONE_IN];
            // Every range includes zero, which is an idle cluster, where all models rank nodes
            // alike.
            let end = |value: Option<&f32>| value.copied().unwrap_or(0.0);
            [end(usual.first()).min(0.0), end(usual.last()).max(0.0)]
        };
        Self((0..width).map(range).collect())
    }

    /// Reads the ranges from the model's metadata, or else uses those of the embedded model.
    pub fn of_placement(onnx: &[u8]) -> Self {
        let schema = super::schema_of(onnx);
        let shipped = match schema {
            Schema::V2 => SHIPPED_FOR_SCHEMA_2,
            Schema::V3 => SHIPPED,
        };
        let stated = Self::from_metadata(onnx, schema.width()).ok().flatten();
        stated
            .or_else(|| Self::parse(shipped, schema.width()))
            .unwrap_or(Self(Vec::new()))
    }

    pub fn schema(&self) -> Schema {
        Schema::of_width(self.0.len())
    }

    pub(super) fn from_metadata(onnx: &[u8], features: usize) -> Result<Option<Self>, LoadError> {
        let parse = |text: String| {
            Self::parse(&text, features).ok_or_else(|| LoadError::Metadata {
                key: KEY,
                found: text.chars().take(64).collect(),
                expected: format!("a JSON list of {features} pairs [min, max]"),
            })
        };
        property(onnx, KEY).map(parse).transpose()
    }

    fn parse(text: &str, features: usize) -> Option<Self> {
        let ranges: Vec<[f32; 2]> = serde_json::from_str(text).ok()?;
        (ranges.len() == features && ranges.iter().all(|[min, max]| min <= max))
            .then_some(Self(ranges))
    }

    pub fn write_metadata(&self, onnx: &mut Vec<u8>) -> serde_json::Result<()> {
        add_property(onnx, KEY, serde_json::to_string(self)?);
        Ok(())
    }

    /// The indices of the row's features that are out of range.
    pub fn out_of_range<'a>(&'a self, row: &'a [f32]) -> impl Iterator<Item = usize> + 'a {
        // Rounding errors leave an idle cluster's features slightly off zero.
        const TOLERANCE: f32 = 1e-6;
        let features = row.iter().zip(&self.0).enumerate();
        features
            .filter(|(_, (value, [min, max]))| !(min - TOLERANCE..=max + TOLERANCE).contains(value))
            .map(|(index, _)| index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::features::FEATURE_COUNT;
    use crate::model::Kind;

    #[test]
    fn a_model_is_held_to_the_ranges_that_it_states_or_else_the_shipped_ones() {
        let mut onnx = Kind::Placement.read(None).unwrap();
        let out_of_range = |onnx: &[u8], level| {
            Ranges::of_placement(onnx)
                .out_of_range(&[level; FEATURE_COUNT])
                .count()
        };
        assert_eq!(
            (out_of_range(&onnx, 0.02), out_of_range(&onnx, 1e4)),
            (0, FEATURE_COUNT)
        );
        let seen = [[0.005; FEATURE_COUNT], [0.01; FEATURE_COUNT]];
        Ranges::of(FEATURE_COUNT, seen.iter())
            .write_metadata(&mut onnx)
            .unwrap();
        assert_eq!(
            (out_of_range(&onnx, 0.0), out_of_range(&onnx, 0.02)),
            (0, FEATURE_COUNT)
        );
    }
}
