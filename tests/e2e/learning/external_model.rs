//! A placement model as another tool would write it, from nothing but docs/reference/models.md and `onnx.proto`.

use prost::encoding::{WireType, encode_key, encode_varint};

/// `score = OPERATOR(features × weights + 0.5)`, with `MatMul`, a `Constant` and unpacked tensors,
/// none of which trimtab's exporter uses.
pub struct ExternalModel {
    pub operator: &'static str,
    pub width: u64,
    pub schema: &'static str,
    pub more: Vec<(&'static str, String)>,
}

impl Default for ExternalModel {
    fn default() -> Self {
        Self {
            operator: "Tanh",
            width: 18,
            schema: "2",
            more: Vec::new(),
        }
    }
}

pub fn int(tag: u32, value: u64) -> Vec<u8> {
    let mut out = Vec::new();
    encode_key(tag, WireType::Varint, &mut out);
    encode_varint(value, &mut out);
    out
}

pub fn field(tag: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    prost::encoding::bytes::encode(tag, &content.as_ref().to_vec(), &mut out);
    out
}

pub fn message(tag: u32, fields: &[Vec<u8>]) -> Vec<u8> {
    field(tag, fields.concat())
}

pub fn tensor(name: &str, rows: u64, value: f32) -> [Vec<u8>; 5] {
    let float_data = field(4, value.to_le_bytes().repeat(rows as usize));
    [
        int(1, rows),
        int(1, 1),
        int(2, 1),
        float_data,
        field(8, name),
    ]
}

pub fn node(operator: &str, inputs: &[&str], output: &str, attribute: Vec<u8>) -> Vec<u8> {
    let inputs = inputs.iter().flat_map(|input| field(1, input)).collect();
    message(
        1,
        &[inputs, field(2, output), field(4, operator), attribute],
    )
}

pub fn batch(tag: u32, name: &str, width: u64) -> Vec<u8> {
    let shape = message(2, &[field(1, field(2, "batch")), field(1, int(1, width))]);
    message(
        tag,
        &[field(1, name), field(2, message(1, &[int(1, 1), shape]))],
    )
}

impl ExternalModel {
    pub fn with_metadata(key: &'static str, value: impl ToString) -> Self {
        Self {
            more: vec![(key, value.to_string())],
            ..Self::default()
        }
    }

    pub fn onnx(&self) -> Vec<u8> {
        let half = message(
            5,
            &[
                field(1, "value"),
                message(5, &tensor("", 1, 0.5)),
                int(20, 4),
            ],
        );
        let graph = [
            node("Constant", &[], "half", half),
            node("MatMul", &["features", "weights"], "product", Vec::new()),
            node("Add", &["product", "half"], "sum", Vec::new()),
            node(self.operator, &["sum"], "score", Vec::new()),
            field(2, "elsewhere"),
            message(5, &tensor("weights", self.width, 0.1)),
            batch(11, "features", self.width),
            batch(12, "score", 1),
        ];
        let required = [
            ("trimtab.kind", "placement"),
            ("trimtab.schema", self.schema),
        ];
        let metadata = required
            .into_iter()
            .chain(self.more.iter().map(|(key, value)| (*key, &**value)));
        let metadata =
            metadata.flat_map(|(key, value)| message(14, &[field(1, key), field(2, value)]));
        [
            int(1, 9),
            field(2, "another tool"),
            message(7, &graph),
            field(8, int(2, 17)),
            metadata.collect(),
        ]
        .concat()
    }
}
