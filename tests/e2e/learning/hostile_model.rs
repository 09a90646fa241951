//! Small ONNX files that hang, allocate without bound, or keep their weights elsewhere.

use super::external_model::{batch, field, int, message, node, tensor};

const FLOAT: u64 = 1;
const INT64: u64 = 7;
const BOOL: u64 = 9;

#[derive(Clone, Copy)]
pub enum Work {
    /// A Loop of this many iterations.
    Loop(u64),
    /// One operator that takes hours, and that ONNX Runtime cannot interrupt.
    Pool,
    /// A tensor of this many MiB.
    Allocate(u64),
}

pub const ENDLESS: Work = Work::Loop(1 << 62);

#[derive(Clone, Copy)]
pub enum When {
    /// The work depends on no input, so constant folding does it at load if it can.
    Always,
    Rows(u64),
    InputAbove(f32),
}

fn int64s(name: &str, values: &[u64]) -> Vec<u8> {
    let data = values.iter().flat_map(|&value| int(7, value)).collect();
    let length = int(1, values.len() as u64);
    message(5, &[length, int(2, INT64), data, field(8, name)])
}

fn float(name: &str, value: f32) -> Vec<u8> {
    let data = field(4, value.to_le_bytes());
    message(5, &[int(1, 1), int(2, FLOAT), data, field(8, name)])
}

fn int_attribute(name: &str, value: u64) -> Vec<u8> {
    message(5, &[field(1, name), int(3, value), int(20, 2)])
}

fn value(tag: u32, name: &str, element: u64) -> Vec<u8> {
    let shape = field(2, field(1, int(1, 1)));
    let tensor_type = message(1, &[int(1, element), shape]);
    message(tag, &[field(1, name), field(2, tensor_type)])
}

fn plain(operator: &str, inputs: &[&str], output: &str) -> Vec<u8> {
    node(operator, inputs, output, Vec::new())
}

/// Nodes that set `amount` to `full` when the condition holds, and otherwise to 0.
fn amount(when: When, full: u64) -> Vec<u8> {
    let condition = match when {
        When::Always => return int64s("amount", &[full]),
        When::Rows(rows) => [
            int64s("wanted", &[rows]),
            node("Shape", &["features"], "rows", int_attribute("end", 1)),
            plain("Equal", &["rows", "wanted"], "holds"),
        ],
        When::InputAbove(level) => [
            float("level", level),
            node(
                "ReduceMax",
                &["features"],
                "max",
                int_attribute("keepdims", 0),
            ),
            plain("Greater", &["max", "level"], "holds"),
        ],
    };
    [
        condition.concat(),
        int64s("full", &[full]),
        node("Cast", &["holds"], "factor", int_attribute("to", INT64)),
        plain("Mul", &["factor", "full"], "amount"),
    ]
    .concat()
}

/// Nodes that do the work, and leave zeros in `zeros`.
fn work_nodes(work: Work, when: When) -> Vec<u8> {
    match work {
        Work::Loop(iterations) => {
            let body = [
                plain("Identity", &["go"], "go_on"),
                plain("Add", &["sum", "sum"], "doubled"),
                field(2, "body"),
                value(11, "iteration", INT64),
                value(11, "go", BOOL),
                value(11, "sum", FLOAT),
                value(12, "go_on", BOOL),
                value(12, "doubled", FLOAT),
            ];
            let body = message(5, &[field(1, "body"), message(6, &body), int(20, 5)]);
            let repeat = node("Loop", &["amount", "", "zero"], "zeros", body);
            [amount(when, iterations), float("zero", 0.0), repeat].concat()
        }
        Work::Pool => {
            let kernel = message(5, &[field(1, "kernel_shape"), int(8, 4 << 20), int(20, 7)]);
            [
                amount(when, 8 << 20),
                int64s("ones", &[1, 1]),
                node(
                    "Concat",
                    &["ones", "amount"],
                    "shape",
                    int_attribute("axis", 0),
                ),
                plain("ConstantOfShape", &["shape"], "line"),
                node("MaxPool", &["line"], "zeros", kernel),
            ]
            .concat()
        }
        Work::Allocate(mebibytes) => {
            let allocate = plain("ConstantOfShape", &["amount"], "zeros");
            [amount(when, mebibytes << 18), allocate].concat()
        }
    }
}

/// A model of this kind, whose output is 0 once it has done the work.
pub fn hostile(kind: &str, work: Work, when: When) -> Vec<u8> {
    let (schema, inputs, outputs) = match kind {
        "placement" => ("2", 18, 1),
        "migration" => ("1", 20, 1),
        _ => ("1", 24, 2),
    };
    let weights = [
        int(1, inputs),
        int(1, outputs),
        int(2, FLOAT),
        field(8, "weights"),
        field(9, vec![0; (4 * inputs * outputs) as usize]),
    ];
    let graph = [
        work_nodes(work, when),
        node(
            "ReduceSum",
            &["zeros"],
            "total",
            int_attribute("keepdims", 0),
        ),
        plain("MatMul", &["features", "weights"], "product"),
        plain("Add", &["product", "total"], "score"),
        field(2, "hostile"),
        message(5, &weights),
        batch(11, "features", inputs),
        batch(12, "score", outputs),
    ];
    [
        int(1, 9),
        message(7, &graph),
        field(8, int(2, 17)),
        message(14, &[field(1, "trimtab.kind"), field(2, kind)]),
        message(14, &[field(1, "trimtab.schema"), field(2, schema)]),
    ]
    .concat()
}

/// For each place that can hold a tensor, bytes that add an external one there if appended to a model.
pub fn external_tensors() -> impl Iterator<Item = Vec<u8>> {
    let places: [&[u32]; 12] = [
        &[7, 5],           // An initializer.
        &[7, 15, 1],       // A sparse initializer's values.
        &[7, 15, 2],       // Its indices.
        &[7, 1, 5, 5],     // An attribute.
        &[7, 1, 5, 10],    // An attribute's list.
        &[7, 1, 5, 22, 1], // A sparse attribute.
        &[7, 1, 5, 23, 1], // A list of those.
        &[7, 1, 5, 6, 5],  // A subgraph.
        &[7, 1, 5, 11, 5], // A list of subgraphs.
        &[25, 7, 5, 5],    // A function's node.
        &[25, 11, 5],      // A function's default attribute.
        &[20, 1, 5],       // A training graph.
    ];
    let location = message(13, &[field(1, "location"), field(2, "weights.bin")]);
    let external = [tensor("far", 1, 0.0).concat(), location, int(14, 1)].concat();
    places.into_iter().map(move |tags| {
        let wrap = |inner, &tag| field(tag, inner);
        tags.iter().rev().fold(external.clone(), wrap)
    })
}
