//! Objects of which only a part is read, so that nothing in the rest can make a request fail.
//!
//! The API server accepts values that k8s-openapi does not, such as a time in the last day of the year
//! 9999, and any user can put one in an object's `managedFields`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::marker::PhantomData;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use kube::api::ListParams;
use kube::{Api, Resource};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};

/// An object of the kind `K`, with its spec and status read as the given types.
#[derive(Clone, Debug, Deserialize)]
pub struct Lean<K, Spec, Status = IgnoredAny> {
    #[serde(default, deserialize_with = "metadata")]
    pub metadata: ObjectMeta,
    pub spec: Option<Spec>,
    pub status: Option<Status>,
    #[serde(skip)]
    kind: PhantomData<fn() -> K>,
}

/// An object's metadata alone. The API server is asked for no more.
pub type Metadata<K> = Lean<K, IgnoredAny>;

impl<K: Resource, Spec, Status> Resource for Lean<K, Spec, Status> {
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

    fn metadata_api() -> bool {
        size_of::<(Spec, Status)>() == 0
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// Gets an object by a list, for kinds that trimtab's RBAC may only list.
pub async fn find<K>(api: &Api<K>, name: &str) -> kube::Result<Option<K>>
where
    K: Clone + Debug + DeserializeOwned,
{
    let named = ListParams::default().fields(&format!("metadata.name={name}"));
    Ok(api.list(&named).await?.items.pop())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    name: Option<String>,
    generate_name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
    owner_references: Option<Vec<OwnerReference>>,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
}

/// Reads any metadata that the API server accepts. It leaves out the managed fields.
pub fn metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    let fields = Fields::deserialize(deserializer)?;
    // A huge grace period puts the deletion time out of range.
    let time = |text: String| Time(text.parse().unwrap_or_default());
    Ok(ObjectMeta {
        name: fields.name,
        generate_name: fields.generate_name,
        namespace: fields.namespace,
        uid: fields.uid,
        resource_version: fields.resource_version,
        generation: fields.generation,
        labels: fields.labels,
        annotations: fields.annotations,
        finalizers: fields.finalizers,
        owner_references: fields.owner_references,
        creation_timestamp: fields.creation_timestamp.map(time),
        deletion_timestamp: fields.deletion_timestamp.map(time),
        ..ObjectMeta::default()
    })
}
