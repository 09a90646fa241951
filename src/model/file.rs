//! ONNX files: writing a dense network, checking any file against a contract, and their metadata.

use prost::Message;

use super::proto::{self, FLOAT};
use super::{Layer, LoadError, scan};
use crate::decide::objective::Weights;

const INPUT: &str = "features";
const OUTPUT: &str = "values";
pub const KIND_KEY: &str = "trimtab.kind";
pub const SCHEMA_KEY: &str = "trimtab.schema";
pub(super) const PROVENANCE_KEY: &str = "trimtab.provenance";
/// α, β and δ, separated by commas. Without it, the defaults hold.
const REWARD_KEY: &str = "trimtab.reward";
const IR_VERSION: i64 = 8;
const OPSET: i64 = 13;

/// The signature that a caller expects: an input `features` of `[N, inputs]`, and an output of `[N,
/// outputs]`.
#[derive(Clone, Copy)]
pub struct Signature {
    pub kind: &'static str,
    pub schema: u32,
    pub inputs: usize,
    pub outputs: usize,
}

impl Signature {
    pub fn export(&self, layers: &[Layer], reward: Weights, provenance: &str) -> Vec<u8> {
        let metadata = [
            (KIND_KEY, self.kind.to_owned()),
            (SCHEMA_KEY, self.schema.to_string()),
            (
                REWARD_KEY,
                format!("{},{},{}", reward.imbalance, reward.migration, reward.delay),
            ),
            (PROVENANCE_KEY, provenance.to_owned()),
        ];
        let property = |(key, value): (&str, String)| proto::Property {
            key: key.into(),
            value,
        };
        proto::Model {
            ir_version: IR_VERSION,
            producer_name: "trimtab".into(),
            graph: Some(dense_graph(layers)),
            opset_import: vec![proto::OperatorSet { version: OPSET }],
            metadata_props: metadata.map(property).into(),
        }
        .encode_to_vec()
    }

    pub fn check(&self, onnx: &[u8]) -> Result<(proto::Graph, Weights), LoadError> {
        let model = decode(onnx)?;
        let graph = model
            .graph
            .ok_or_else(|| LoadError::Malformed("it has no graph".into()))?;
        let metadata = |key| {
            let property = model
                .metadata_props
                .iter()
                .find(|property| property.key == key);
            property.map(|property| property.value.as_str())
        };
        let refusal = |key, expected| LoadError::Metadata {
            key,
            found: metadata(key)
                .unwrap_or("missing")
                .chars()
                .take(64)
                .collect(),
            expected,
        };
        for (key, expected) in [
            (KIND_KEY, self.kind.to_owned()),
            (SCHEMA_KEY, self.schema.to_string()),
        ] {
            if metadata(key) != Some(&expected) {
                return Err(refusal(key, expected));
            }
        }
        let reward = metadata(REWARD_KEY)
            .map_or(Some(Weights::default()), parse_reward)
            .ok_or_else(|| refusal(REWARD_KEY, "three weights, such as 1,1,1".into()))?;
        let fits = |input: &proto::ValueInfo| {
            input.name == INPUT && batch_width(input) == Some(self.inputs)
        };
        if !matches!(&graph.input[..], [input] if fits(input)) {
            return Err(LoadError::Shape(format!(
                "one input, `{INPUT}`, of float32 [N, {}]",
                self.inputs
            )));
        }
        if !matches!(&graph.output[..], [output] if batch_width(output) == Some(self.outputs)) {
            return Err(LoadError::Shape(format!(
                "one output of float32 [N, {}]",
                self.outputs
            )));
        }
        Ok((graph, reward))
    }
}

pub fn decode(onnx: &[u8]) -> Result<proto::Model, LoadError> {
    scan::check(onnx)?;
    Ok(proto::Model::decode(onnx)?)
}

/// A value of the file's metadata.
pub fn property(onnx: &[u8], key: &str) -> Option<String> {
    let properties = decode(onnx).ok()?.metadata_props;
    let found = properties.into_iter().find(|property| property.key == key);
    found.map(|property| property.value)
}

/// Appends a metadata entry. This works because protobuf merges concatenated messages.
pub fn add_property(onnx: &mut Vec<u8>, key: &str, value: String) {
    let key = key.to_owned();
    let addition = proto::Model {
        metadata_props: vec![proto::Property { key, value }],
        ..Default::default()
    };
    onnx.extend(addition.encode_to_vec());
}

fn parse_reward(text: &str) -> Option<Weights> {
    let weight = |part: &str| {
        part.trim()
            .parse()
            .ok()
            .filter(|weight| (0.0..f32::MAX).contains(weight))
    };
    let weights: Vec<f32> = text.split(',').map(weight).collect::<Option<_>>()?;
    let [imbalance, migration, delay] = weights.try_into().ok()?;
    Some(Weights {
        imbalance,
        migration,
        delay,
    })
}

/// The layers of a graph that is exactly what `export` would write for them.
pub fn dense_layers(graph: &proto::Graph) -> Option<Vec<Layer>> {
    let floats = |tensor: &proto::Tensor| {
        let (words, _) = tensor.raw_data.as_chunks();
        words.iter().copied().map(f32::from_le_bytes).collect()
    };
    let (pairs, _) = graph.initializer.as_chunks();
    let layer = |[weights, bias]: &[proto::Tensor; 2]| Layer {
        weights: floats(weights),
        bias: floats(bias),
    };
    let layers: Vec<_> = pairs.iter().map(layer).collect();
    let whole =
        |layer: &Layer| layer.outputs() > 0 && layer.weights.len().is_multiple_of(layer.outputs());
    (layers.iter().all(whole) && dense_graph(&layers) == *graph).then_some(layers)
}

fn dense_graph(layers: &[Layer]) -> proto::Graph {
    let mut graph = proto::Graph {
        name: "dense".into(),
        input: vec![batch(INPUT, layers.first().map_or(0, Layer::inputs))],
        output: vec![batch(OUTPUT, layers.last().map_or(0, Layer::outputs))],
        ..Default::default()
    };
    let mut input = INPUT.to_owned();
    for (index, layer) in layers.iter().enumerate() {
        let [weights, bias, sum, activation] =
            ["weights", "bias", "sum", "relu"].map(|part| format!("{part}{index}"));
        graph.initializer.extend([
            tensor(&weights, &[layer.inputs(), layer.outputs()], &layer.weights),
            tensor(&bias, &[layer.outputs()], &layer.bias),
        ]);
        if index + 1 == layers.len() {
            graph
                .node
                .push(node("Gemm", &[&input, &weights, &bias], OUTPUT));
        } else {
            graph
                .node
                .push(node("Gemm", &[&input, &weights, &bias], &sum));
            graph.node.push(node("Relu", &[&sum], &activation));
            input = activation;
        }
    }
    graph
}

fn node(operator: &str, inputs: &[&str], output: &str) -> proto::Node {
    proto::Node {
        input: inputs.iter().map(|&name| name.into()).collect(),
        output: vec![output.into()],
        op_type: operator.into(),
        ..Default::default()
    }
}

fn tensor(name: &str, dims: &[usize], values: &[f32]) -> proto::Tensor {
    proto::Tensor {
        dims: dims.iter().map(|&dim| dim as i64).collect(),
        data_type: FLOAT,
        name: name.into(),
        raw_data: values
            .iter()
            .flat_map(|value| value.to_le_bytes())
            .collect(),
    }
}

/// Declares float32 `[N, width]`.
fn batch(name: &str, width: usize) -> proto::ValueInfo {
    let rows = proto::Dimension {
        dim_value: None,
        dim_param: Some("N".into()),
    };
    let columns = proto::Dimension {
        dim_value: Some(width as i64),
        dim_param: None,
    };
    let tensor_type = Some(proto::TensorType {
        elem_type: FLOAT,
        shape: Some(proto::Shape {
            dim: vec![rows, columns],
        }),
    });
    proto::ValueInfo {
        name: name.into(),
        value_type: Some(proto::ValueType { tensor_type }),
    }
}

/// The width of a value declared as float32 `[N, width]`.
fn batch_width(value: &proto::ValueInfo) -> Option<usize> {
    let tensor = value.value_type.as_ref()?.tensor_type.as_ref()?;
    match &tensor.shape.as_ref()?.dim[..] {
        [rows, columns] if tensor.elem_type == FLOAT && rows.dim_value.is_none() => {
            columns.dim_value?.try_into().ok()
        }
        _ => None,
    }
}
