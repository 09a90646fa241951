//! Reads the names and optional fields of Kubernetes objects.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::cluster::{ObjectName, Uid};

pub fn uid(meta: &ObjectMeta) -> Uid {
    Uid(text(&meta.uid).into())
}

pub fn object_name(meta: &ObjectMeta) -> ObjectName {
    ObjectName::new(text(&meta.namespace), text(&meta.name))
}

pub fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

pub fn list<T>(field: &Option<Vec<T>>) -> &[T] {
    field.as_deref().unwrap_or_default()
}

/// Whether Kubernetes could have given this name to a namespace, pod or node.
pub fn is_object_name(name: &str) -> bool {
    let inner = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    name.len() <= 253
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(inner)
}
