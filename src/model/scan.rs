//! Walks a file's wire format before anything decodes it, to find external data and oversized graphs.
//!
//! Decoding cannot do this, since an empty node takes two bytes in the file and over 100 in memory.

use prost::DecodeError;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::LoadError;

/// This is enough for a graph of about 40,000 nodes.
pub const MAX_FIELDS: usize = 250_000;
/// Protobuf's own parser has the same limit.
const MAX_DEPTH: usize = 100;
const TENSOR_DIMS: u32 = 1;
const TENSOR_DATA_LOCATION: u32 = 14;

/// The messages of `onnx.proto` that can hold a tensor, or whose lists `proto` decodes.
#[derive(Clone, Copy)]
enum Message {
    Model,
    TrainingInfo,
    Function,
    Graph,
    Node,
    Attribute,
    SparseTensor,
    Tensor,
    ValueInfo,
    Type,
    TensorType,
    Shape,
}

impl Message {
    fn child(self, tag: u32) -> Option<Self> {
        use Message::*;
        Some(match (self, tag) {
            (Model, 7) | (TrainingInfo, 1 | 2) | (Attribute, 6 | 11) => Graph,
            (Model, 20) => TrainingInfo,
            (Model, 25) => Function,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph, 15) | (Attribute, 22 | 23) => SparseTensor,
            (Graph, 5) | (Attribute, 5 | 10) | (SparseTensor, 1 | 2) => Tensor,
            (Graph, 11 | 12) => ValueInfo,
            (ValueInfo, 2) => Type,
            (Type, 1) => TensorType,
            (TensorType, 2) => Shape,
            _ => return None,
        })
    }
}

impl From<DecodeError> for LoadError {
    fn from(error: DecodeError) -> Self {
        Self::Malformed(error.to_string())
    }
}

pub fn check(onnx: &[u8]) -> Result<(), LoadError> {
    walk(Message::Model, onnx, 0, &mut 0)
}

fn walk(
    message: Message,
    mut bytes: &[u8],
    depth: usize,
    fields: &mut usize,
) -> Result<(), LoadError> {
    if depth > MAX_DEPTH {
        return Err(LoadError::Malformed("it is nested too deeply".into()));
    }
    while !bytes.is_empty() {
        let (tag, wire_type) = decode_key(&mut bytes)?;
        let start = bytes;
        skip_field(wire_type, tag, &mut bytes, DecodeContext::default())?;
        let mut value = &start[..start.len() - bytes.len()];

        *fields += match (message, tag) {
            // A packed list has up to one dimension a byte.
            (Message::Tensor, TENSOR_DIMS) => value.len(),
            // Weights can be a field each, and are never decoded that way.
            (Message::Tensor | Message::Attribute, _) => 0,
            _ => 1,
        };
        if *fields > MAX_FIELDS {
            return Err(LoadError::TooManyFields);
        }
        match (message, tag, wire_type) {
            (Message::Tensor, TENSOR_DATA_LOCATION, WireType::Varint)
                if decode_varint(&mut value)? != 0 =>
            {
                return Err(LoadError::ExternalData);
            }
            (_, _, WireType::LengthDelimited) if let Some(child) = message.child(tag) => {
                // This skips the length.
                decode_varint(&mut value)?;
                walk(child, value, depth + 1, fields)?;
            }
            _ => {}
        }
    }
    Ok(())
}
