//! Reads the result of the trainer's promotion gate from a model's metadata.

use super::property;

/// The metadata key that holds the promotion gate's result as JSON.
pub const PROMOTION_GATE_KEY: &str = "trimtab.gate";

/// Returns false for a model that was never evaluated for promotion.
pub fn failed_promotion_gate(onnx: &[u8]) -> bool {
    let result = property(onnx, PROMOTION_GATE_KEY).unwrap_or_default();
    serde_json::from_str::<serde_json::Value>(&result).is_ok_and(|it| it["passed"] == false)
}
