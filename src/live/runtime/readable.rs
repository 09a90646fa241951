//! Lets a list or a watch skip an object that it cannot read.
//!
//! kube's `DeserializeGuard` fails on odd metadata, and copies every object twice.

use std::borrow::Cow;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::lean::Metadata;
use super::object::object_name;

const MAX_FIELD_CHARS: usize = 200;

#[derive(Clone, Debug)]
pub struct Readable<K>(pub Result<K, Box<Unreadable>>);

#[derive(Clone, Debug)]
pub struct Unreadable {
    pub metadata: ObjectMeta,
    /// The path of the field at fault. Its value is left out, since it may be a secret.
    pub field: String,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} has a value that cannot be read in {}",
            object_name(&self.metadata),
            self.field
        )
    }
}

impl<K> Readable<K> {
    pub fn ok(self) -> Option<K> {
        self.0.ok()
    }
}

impl<'de, K: Deserialize<'de>> Deserialize<'de> for Readable<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?.get();
        if let Ok(object) = serde_json::from_str(json) {
            return Ok(Self(Ok(object)));
        }
        // Tracking the path is slow, so it is done only for an object that has failed.
        let tracked =
            serde_path_to_error::deserialize::<_, K>(&mut serde_json::Deserializer::from_str(json));
        let field = tracked.err().map(|error| error.path().to_string());
        let lean: Metadata<()> = serde_json::from_str(json).map_err(D::Error::custom)?;
        Ok(Self(Err(Box::new(Unreadable {
            metadata: lean.metadata,
            field: format!("{:.MAX_FIELD_CHARS$}", field.unwrap_or_default()),
        }))))
    }
}

impl<K: Serialize> Serialize for Readable<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0
            .as_ref()
            .map_err(serde::ser::Error::custom)?
            .serialize(serializer)
    }
}

impl<K: Resource> Resource for Readable<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::kind(dynamic)
    }

    fn group(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::group(dynamic)
    }

    fn version(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::version(dynamic)
    }

    fn plural(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::plural(dynamic)
    }

    fn meta(&self) -> &ObjectMeta {
        match &self.0 {
            Ok(object) => object.meta(),
            Err(unreadable) => &unreadable.metadata,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match &mut self.0 {
            Ok(object) => object.meta_mut(),
            Err(unreadable) => &mut unreadable.metadata,
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use kube::ResourceExt;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_names_what_it_cannot_read_by_field_and_never_by_value() {
        let late = "9999-12-31T23:59:59Z";
        let list = json!([
            {"metadata": {"name": "managed", "namespace": "a", "managedFields": [{"time": late}]}},
            {"metadata": {"name": "deleted", "namespace": "a", "deletionTimestamp": late}},
            {"metadata": {"name": "typed", "namespace": "a"}, "spec": {"priority": "hunter2"}},
            {"metadata": {"name": "sound"}},
        ]);
        let pods: Vec<Readable<Pod>> = serde_json::from_str(&list.to_string()).unwrap();
        assert!(pods[1].meta().deletion_timestamp.is_some());
        let describe =
            |pod: Readable<Pod>| pod.0.map_or_else(|it| it.to_string(), |it| it.name_any());
        assert_eq!(
            pods.into_iter().map(describe).collect::<Vec<_>>(),
            [
                "a/managed has a value that cannot be read in metadata.managedFields[0].time",
                "a/deleted has a value that cannot be read in metadata.deletionTimestamp",
                "a/typed has a value that cannot be read in spec.priority",
                "sound",
            ]
        );
    }
}
