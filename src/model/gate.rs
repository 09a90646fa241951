//! What a model's metadata says about the trainer's promotion gate.

use super::property;

/// Its value is the gate's result as JSON.
pub const GATE_KEY: &str = "trimtab.gate";

/// A model that never went through the gate has not failed it.
pub fn has_failed_the_gate(onnx: &[u8]) -> bool {
    let result = property(onnx, GATE_KEY).unwrap_or_default();
    serde_json::from_str::<serde_json::Value>(&result).is_ok_and(|it| it["passed"] == false)
}
