//! The rules of docs/architecture.md about what each layer may know.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up.
const LAYERS: [&str; 9] = [
    "cluster", "decide", "model", "store", "sim", "train", "live", "sandbox", "cli",
];
const KUBERNETES: [&str; 2] = ["kube::", "k8s_openapi"];
const IMPURE: [&str; 9] = [
    "tokio",
    " ort::",
    "candle",
    "std::fs",
    "std::env",
    "SystemTime",
    "Instant",
    "jiff",
    "rand::",
];

/// The code of a layer, without its tests.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match fs::read_to_string(&path) {
        Ok(text) => vec![(
            path,
            text.split("#[cfg(test)]\nmod tests {")
                .next()
                .unwrap()
                .to_owned(),
        )],
        Err(_) => sources(&path),
    };
    paths
        .filter(|path| path.file_stem().unwrap() != "tests")
        .flat_map(read)
        .collect()
}

#[test]
fn imports_point_downward_and_the_core_is_pure() {
    for (level, layer) in LAYERS.into_iter().enumerate() {
        let mut forbidden: Vec<_> = LAYERS[level + 1..]
            .iter()
            .map(|above| format!("crate::{above}"))
            .collect();
        if !matches!(layer, "live" | "sandbox") {
            forbidden.extend(KUBERNETES.map(String::from));
        }
        if matches!(layer, "cluster" | "decide") {
            forbidden.extend(IMPURE.map(String::from));
        }
        for (path, code) in sources(
            &Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("src")
                .join(layer),
        ) {
            for word in &forbidden {
                assert!(!code.contains(word), "{} uses {word}", path.display());
            }
        }
    }
}
