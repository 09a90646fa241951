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
