//! trimtab's own part of the Kubernetes API: its resources, labels and annotations. All of it is released.

pub mod names;
pub mod pod_migration;
pub mod scaling_behavior;
pub mod service_scaler;

#[cfg(test)]
fn assert_crd_is_shipped<K: kube::CustomResourceExt>(source: &str) {
    let (root, plural) = (env!("CARGO_MANIFEST_DIR"), K::api_resource().plural);
    let path = format!("{root}/manifests/crds/{plural}.yaml");
    let yaml = serde_saphyr::to_string(&K::crd()).unwrap();
    let generated =
        format!("# Generated from {source} by `UPDATE_CRDS=1 scripts/test crd`.\n{yaml}");
    if std::env::var_os("UPDATE_CRDS").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), generated);
}
