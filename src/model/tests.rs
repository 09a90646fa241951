use prost::Message;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::*;
use crate::decide::features::FEATURE_COUNT;

const ENGINES: [Engine; 2] = [Engine::OnnxRuntime, Engine::BuiltIn];

const PLACEMENT: Signature = placement(Schema::V3);

fn random_layers(widths: &[usize]) -> Vec<Layer> {
    let mut rng = Pcg64::seed_from_u64(1);
    let mut values = |count| (0..count).map(|_| rng.random_range(-0.5..0.5)).collect();
    let layer = |pair: &[usize]| Layer {
        weights: values(pair[0] * pair[1]),
        bias: values(pair[1]),
    };
    widths.windows(2).map(layer).collect()
}

fn export(layers: &[Layer]) -> Vec<u8> {
    QNetwork::export(layers, Weights::default(), "test")
}

fn from_onnx(onnx: &[u8], engine: Engine) -> Result<QNetwork, LoadError> {
    QNetwork::from_onnx(onnx, engine)
}

fn assert_refused(onnx: &[u8], cause: &str) {
    for engine in ENGINES {
        let message = from_onnx(onnx, engine).err().expect("refused").to_string();
        assert!(message.contains(cause), "{engine}: {message}");
    }
}

#[test]
fn an_exported_model_gives_the_trainers_outputs_in_both_engines() {
    let mut rng = Pcg64::seed_from_u64(2);
    let rows: Vec<[f32; FEATURE_COUNT]> = (0..1000)
        .map(|_| std::array::from_fn(|_| rng.random()))
        .collect();
    let shipped = file::dense_layers(&PLACEMENT.check(SHIPPED).unwrap().0).unwrap();
    for layers in [random_layers(&[FEATURE_COUNT, 32, 16, 1]), shipped] {
        let expected = Dense::new(&layers)
            .unwrap()
            .run(rows.as_flattened(), FEATURE_COUNT)
            .unwrap();
        for engine in ENGINES {
            let mut network = from_onnx(&export(&layers), engine).unwrap();
            assert_eq!(network.engine(), engine);
            assert!(network.residuals(&[]).unwrap().is_empty());
            for (found, expected) in network
                .residuals(rows.as_flattened())
                .unwrap()
                .iter()
                .zip(&expected)
            {
                let tolerance = 1e-4 * expected.abs().max(1.0);
                assert!(
                    (found - expected).abs() < tolerance,
                    "{engine}: {found} != {expected}"
                );
            }
        }
    }
}

#[test]
fn a_graph_from_elsewhere_runs_in_onnx_runtime_only() {
    let layers = [(FEATURE_COUNT, 0.0), (1, 2.0)].map(|(inputs, weight)| Layer {
        weights: vec![weight; inputs],
        bias: vec![0.0],
    });
    let mut model = proto::Model::decode(&export(&layers)[..]).unwrap();
    model.graph.as_mut().unwrap().node[1].op_type = "Sigmoid".into();
    let onnx = model.encode_to_vec();

    let mut network = from_onnx(&onnx, Engine::Auto).unwrap();
    assert_eq!(network.residuals(&[1.0; FEATURE_COUNT]).unwrap(), [1.0]);
    assert!(matches!(
        from_onnx(&onnx, Engine::BuiltIn),
        Err(LoadError::NotDense)
    ));
}

#[test]
fn corrupt_and_truncated_models_are_refused() {
    assert_refused(b"", "no graph");
    assert_refused(b"<html>404</html>", "not an ONNX model");
    assert_refused(&SHIPPED[..SHIPPED.len() / 2], "damaged");
}

#[test]
fn a_model_of_another_kind_or_schema_is_refused() {
    let layers = random_layers(&[FEATURE_COUNT, 1]);
    let (kind, schema) = ("scaling", 999);
    assert_refused(
        &Signature { kind, ..PLACEMENT }.export(&layers, Weights::default(), ""),
        "kind is scaling",
    );
    assert_refused(
        &Signature {
            schema,
            ..PLACEMENT
        }
        .export(&layers, Weights::default(), ""),
        "schema is 999",
    );
}

#[test]
fn a_model_of_the_wrong_shape_is_refused() {
    let shaped = |widths: &[usize]| export(&random_layers(widths));
    assert_refused(&shaped(&[FEATURE_COUNT + 1, 1]), "one input");
    assert_refused(&shaped(&[FEATURE_COUNT, 2]), "one output");
    let mismatched = [random_layers(&[FEATURE_COUNT, 4]), random_layers(&[5, 1])].concat();
    assert_refused(&export(&mismatched), "does not run");
}

#[test]
fn a_model_with_a_nan_or_an_overflow_is_refused() {
    let mut layers = random_layers(&[FEATURE_COUNT, 4, 1]);
    layers[0].weights[0] = f32::NAN;
    assert_refused(&export(&layers), "not finite");
    let overflowing = Layer {
        weights: vec![f32::MAX; FEATURE_COUNT],
        bias: vec![0.0],
    };
    assert_refused(&export(&[overflowing]), "not finite");
}

#[test]
fn a_missing_or_oversized_file_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    let refusal = || {
        QNetwork::load(Some(&path), Engine::Auto)
            .err()
            .unwrap()
            .to_string()
    };
    assert!(refusal().contains("model.onnx: No such file"));
    File::create(&path).unwrap().set_len(1 << 30).unwrap();
    assert!(refusal().contains("model.onnx: the model is larger than 16 MiB"));
}

#[test]
fn a_model_carries_the_reward_it_was_trained_for() {
    let layers = random_layers(&[FEATURE_COUNT, 1]);
    let mut reward = Weights {
        imbalance: 2.0,
        migration: 0.0,
        delay: 0.5,
    };
    let network = from_onnx(&QNetwork::export(&layers, reward, ""), Engine::BuiltIn);
    assert_eq!(network.unwrap().weights(), reward);
    reward.delay = f32::NAN;
    assert_refused(&QNetwork::export(&layers, reward, ""), "reward is 2,0,NaN");
}
