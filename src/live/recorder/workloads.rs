//! The pod templates of the cluster's workloads. They describe past pods that have no sibling now,
//! as between a CronJob's runs or after scaling to zero.

use std::fmt::Debug;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

use super::list::for_each;
use crate::cluster::Template;
use crate::live::index::convert;
use crate::live::runtime::error::describe;
use crate::live::runtime::readable::Readable;

#[derive(Default)]
pub struct Workloads {
    pub templates: Vec<Template>,
    pub warnings: Vec<String>,
}

impl Workloads {
    /// A kind that cannot be listed only gives a warning.
    pub async fn list(client: &Client) -> Self {
        let mut all = Self::default();
        // A CronJob's template comes after those of its old Jobs, and so replaces them.
        all.add(client, |it: &Job| Some(&it.spec.as_ref()?.template))
            .await;
        all.add(client, |it: &CronJob| {
            Some(&it.spec.as_ref()?.job_template.spec.as_ref()?.template)
        })
        .await;
        all.add(client, |it: &Deployment| Some(&it.spec.as_ref()?.template))
            .await;
        all.add(client, |it: &StatefulSet| Some(&it.spec.as_ref()?.template))
            .await;
        all
    }

    async fn add<K>(&mut self, client: &Client, template_of: fn(&K) -> Option<&PodTemplateSpec>)
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
    {
        let api = Api::<Readable<K>>::all(client.clone());
        let convert =
            |owner: K| convert::template(&K::kind(&()), owner.meta(), template_of(&owner)?).ok();
        let add = |owner: Readable<K>| self.templates.extend(owner.ok().and_then(convert));
        let listed = for_each(&api, add).await;
        if let Err(cause) = listed {
            let kind = K::plural(&());
            self.warnings.push(format!(
                "cannot list {kind}, so their past pods may lack constraints: {}",
                describe(&*cause)
            ));
        }
    }
}
