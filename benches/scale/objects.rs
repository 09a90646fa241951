//! API objects as JSON, of a realistic size. They are built as text for speed, because there are a
//! million to write.

use jiff::Timestamp;

use crate::world::{Kind, Pod, Workload};

pub const CREATION_TIME: &str = "2020-01-01T00:00:00Z";

const MANAGED_FIELDS: &str = r#""managedFields":[{"manager":"kube-controller-manager","operation":"Update","apiVersion":"v1","time":"2020-01-01T00:00:00Z","fieldsType":"FieldsV1","fieldsV1":{"f:metadata":{"f:annotations":{".":{},"f:prometheus.io/scrape":{}},"f:generateName":{},"f:labels":{".":{},"f:app":{},"f:app.kubernetes.io/part-of":{},"f:app.kubernetes.io/version":{},"f:pod-template-hash":{}},"f:ownerReferences":{".":{},"k:{\"uid\":\"00000000-0000-4000-8000-000000000000\"}":{}}},"f:spec":{"f:containers":{"k:{\"name\":\"main\"}":{".":{},"f:env":{".":{},"k:{\"name\":\"LOG_LEVEL\"}":{".":{},"f:name":{},"f:value":{}},"k:{\"name\":\"POD_NAME\"}":{".":{},"f:name":{},"f:valueFrom":{".":{},"f:fieldRef":{}}}},"f:image":{},"f:imagePullPolicy":{},"f:name":{},"f:ports":{".":{},"k:{\"containerPort\":8080,\"protocol\":\"TCP\"}":{".":{},"f:containerPort":{},"f:name":{},"f:protocol":{}}},"f:readinessProbe":{".":{},"f:failureThreshold":{},"f:httpGet":{".":{},"f:path":{},"f:port":{},"f:scheme":{}},"f:periodSeconds":{},"f:successThreshold":{},"f:timeoutSeconds":{}},"f:resources":{".":{},"f:limits":{".":{},"f:memory":{}},"f:requests":{".":{},"f:cpu":{},"f:memory":{}}},"f:terminationMessagePath":{},"f:terminationMessagePolicy":{}}},"f:dnsPolicy":{},"f:enableServiceLinks":{},"f:restartPolicy":{},"f:schedulerName":{},"f:securityContext":{},"f:terminationGracePeriodSeconds":{}}}},{"manager":"kubelet","operation":"Update","apiVersion":"v1","time":"2020-01-01T00:00:00Z","fieldsType":"FieldsV1","subresource":"status","fieldsV1":{"f:status":{"f:conditions":{"k:{\"type\":\"ContainersReady\"}":{".":{},"f:lastProbeTime":{},"f:lastTransitionTime":{},"f:status":{},"f:type":{}},"k:{\"type\":\"Initialized\"}":{".":{},"f:lastProbeTime":{},"f:lastTransitionTime":{},"f:status":{},"f:type":{}},"k:{\"type\":\"Ready\"}":{".":{},"f:lastProbeTime":{},"f:lastTransitionTime":{},"f:status":{},"f:type":{}}},"f:containerStatuses":{},"f:hostIP":{},"f:phase":{},"f:podIP":{},"f:podIPs":{".":{},"k:{\"ip\":\"198.18.0.1\"}":{".":{},"f:ip":{}}},"f:startTime":{}}}}],"#;
const CONTAINER: &str = r#""name":"main","image":"registry.invalid/shop/app:1.42.0","imagePullPolicy":"IfNotPresent","env":[{"name":"LOG_LEVEL","value":"info"},{"name":"POD_NAME","valueFrom":{"fieldRef":{"apiVersion":"v1","fieldPath":"metadata.name"}}}],"ports":[{"name":"http","containerPort":8080,"protocol":"TCP"}],"readinessProbe":{"httpGet":{"path":"/healthz","port":8080,"scheme":"HTTP"},"timeoutSeconds":1,"periodSeconds":10,"successThreshold":1,"failureThreshold":3},"volumeMounts":[{"name":"kube-api-access","readOnly":true,"mountPath":"/var/run/secrets/kubernetes.io/serviceaccount"}],"terminationMessagePath":"/dev/termination-log","terminationMessagePolicy":"File""#;
const POD_DEFAULTS: &str = r#""volumes":[{"name":"kube-api-access","projected":{"defaultMode":420,"sources":[{"serviceAccountToken":{"expirationSeconds":3607,"path":"token"}},{"configMap":{"name":"kube-root-ca.crt","items":[{"key":"ca.crt","path":"ca.crt"}]}},{"downwardAPI":{"items":[{"path":"namespace","fieldRef":{"apiVersion":"v1","fieldPath":"metadata.namespace"}}]}}]}}],"restartPolicy":"Always","terminationGracePeriodSeconds":30,"dnsPolicy":"ClusterFirst","serviceAccountName":"default","securityContext":{},"schedulerName":"default-scheduler","tolerations":[{"key":"node.kubernetes.io/not-ready","operator":"Exists","effect":"NoExecute","tolerationSeconds":300},{"key":"node.kubernetes.io/unreachable","operator":"Exists","effect":"NoExecute","tolerationSeconds":300}],"priority":0,"enableServiceLinks":true,"preemptionPolicy":"PreemptLowerPriority""#;
const HASH: &str = "7c9d8f6b54";

#[derive(Clone, Copy, PartialEq)]
pub enum PodStage {
    /// The pod as the scheduler sends it, without managed fields.
    Offered,
    Unbound,
    Bound,
    Running,
    Terminating,
}

pub fn node_name(node: usize) -> String {
    format!(
        "ip-10-0-{}-{}.eu-west-1.compute.internal",
        node / 250,
        node % 250
    )
}

fn uid(kind: u8, number: usize, generation: u32) -> String {
    format!("{generation:08x}-{kind:04x}-4000-8000-{number:012x}")
}

pub fn node(index: usize, pools: usize) -> String {
    let pool = index % pools;
    let (name, uid, zone) = (node_name(index), uid(0, index, 0), index % 3);
    let image = |image| {
        format!(
            r#"{{"names":["registry.invalid/shop/app-{image}@sha256:{index:064x}","registry.invalid/shop/app-{image}:1.42.0"],"sizeBytes":123456789}}"#
        )
    };
    let images = (0..30).map(image).collect::<Vec<_>>().join(",");
    let room = r#"{"cpu":"32","memory":"128Gi","pods":"110","ephemeral-storage":"100Gi","hugepages-2Mi":"0"}"#;
    format!(
        r#"{{"metadata":{{"name":"{name}","uid":"{uid}","resourceVersion":"1","labels":{{"kubernetes.io/hostname":"{name}","kubernetes.io/os":"linux","kubernetes.io/arch":"amd64","beta.kubernetes.io/os":"linux","beta.kubernetes.io/arch":"amd64","node.kubernetes.io/instance-type":"m6a.8xlarge","eks.amazonaws.com/nodegroup":"pool-{pool}","topology.kubernetes.io/region":"eu-west-1","topology.kubernetes.io/zone":"eu-west-1-{zone}"}}}},"spec":{{}},"status":{{"capacity":{room},"allocatable":{room},"addresses":[{{"type":"Hostname","address":"{name}"}}],"conditions":[{{"type":"Ready","status":"True"}}],"images":[{images}]}}}}"#
    )
}

pub fn namespace(index: usize) -> String {
    let uid = uid(1, index, 0);
    format!(
        r#"{{"metadata":{{"name":"team-{index}","uid":"{uid}","labels":{{"kubernetes.io/metadata.name":"team-{index}"}}}}}}"#
    )
}

impl Workload {
    fn name(&self) -> String {
        format!("checkout-service-{}", self.index)
    }

    fn selector(&self) -> String {
        format!(r#"{{"matchLabels":{{"app":"{}"}}}}"#, self.name())
    }

    fn metadata(&self, suffix: &str, more: &str) -> String {
        let (name, namespace, uid) = (self.name(), self.namespace(), uid(2, self.index, 0));
        format!(
            r#""metadata":{{{more}"name":"{name}{suffix}","namespace":"team-{namespace}","uid":"{uid}","generation":1}}"#
        )
    }

    fn pod_spec(&self, more: &str) -> String {
        let (millicores, mebibytes) = ((1400.0 * self.cores).ceil(), self.mebibytes);
        let selector = self.selector();
        let rules = if self.has_topology_spread() {
            format!(
                r#""topologySpreadConstraints":[{{"maxSkew":1,"topologyKey":"topology.kubernetes.io/zone","whenUnsatisfiable":"ScheduleAnyway","labelSelector":{selector}}}],"#
            )
        } else if self.has_anti_affinity() {
            format!(
                r#""affinity":{{"podAntiAffinity":{{"requiredDuringSchedulingIgnoredDuringExecution":[{{"topologyKey":"kubernetes.io/hostname","labelSelector":{selector}}}]}}}},"#
            )
        } else {
            String::new()
        };
        let pool = self.pool.map_or_else(String::new, |pool| {
            format!(r#""nodeSelector":{{"eks.amazonaws.com/nodegroup":"pool-{pool}"}},"#)
        });
        format!(
            r#""spec":{{{more}{pool}{rules}"containers":[{{{CONTAINER},"resources":{{"limits":{{"memory":"{mebibytes}Mi"}},"requests":{{"cpu":"{millicores}m","memory":"{mebibytes}Mi"}}}}}}],{POD_DEFAULTS}}}"#
        )
    }

    /// A Deployment or StatefulSet, or with `replica_set` a Deployment's ReplicaSet.
    pub fn controller(&self, replica_set: bool) -> String {
        let metadata = if replica_set {
            self.metadata(
                &format!("-{HASH}"),
                &format!(r#"{MANAGED_FIELDS}"labels":{{"pod-template-hash":"{HASH}"}},"#),
            )
        } else {
            self.metadata("", MANAGED_FIELDS)
        };
        let (replicas, selector, spec) = (self.replicas, self.selector(), self.pod_spec(""));
        format!(
            r#"{{{metadata},"spec":{{"replicas":{replicas},"selector":{selector},"template":{{{spec}}}}},"status":{{"observedGeneration":1,"replicas":{replicas},"updatedReplicas":{replicas},"availableReplicas":{replicas}}}}}"#
        )
    }

    pub fn pdb(&self) -> String {
        let (metadata, selector, pods) = (self.metadata("", ""), self.selector(), self.replicas);
        format!(
            r#"{{{metadata},"spec":{{"maxUnavailable":1,"selector":{selector}}},"status":{{"observedGeneration":1,"disruptionsAllowed":1,"currentHealthy":{pods},"desiredHealthy":0,"expectedPods":{pods}}}}}"#
        )
    }
}

impl Pod {
    pub fn name(&self) -> String {
        let app = self.workload.name();
        match self.workload.kind {
            Kind::StatefulSet => format!("{app}-{}", self.slot),
            _ => format!("{app}-{HASH}-{:x}-{}", self.slot, self.generation),
        }
    }

    /// Its name, namespace and labels, which its metrics repeat.
    fn identity(&self) -> String {
        let (name, app, namespace) = (self.name(), self.workload.name(), self.workload.namespace());
        let own_label = match self.workload.kind {
            Kind::StatefulSet => format!(r#""statefulset.kubernetes.io/pod-name":"{name}""#),
            _ => format!(r#""pod-template-hash":"{HASH}""#),
        };
        format!(
            r#""name":"{name}","namespace":"team-{namespace}","labels":{{"app":"{app}","app.kubernetes.io/part-of":"shop","app.kubernetes.io/version":"1.42.0",{own_label}}}"#
        )
    }

    pub fn json(&self, stage: PodStage) -> String {
        let (workload, identity) = (&self.workload, self.identity());
        let (kind, owner) = match workload.kind {
            Kind::Deployment => ("ReplicaSet", format!("{}-{HASH}", workload.name())),
            Kind::StatefulSet => ("StatefulSet", workload.name()),
            Kind::DaemonSet => ("DaemonSet", workload.name()),
            Kind::Job => ("Job", format!("job-{}-{}", self.slot, self.generation)),
        };
        let (uid, owner_uid) = (
            uid(3, self.slot, self.generation),
            uid(2, workload.index, 0),
        );
        let managed = if stage == PodStage::Offered {
            ""
        } else {
            MANAGED_FIELDS
        };
        let talks_to = workload.talks_to().map(|[first, second]| {
            format!(
                r#","trimtab.dev/talks-to":"checkout-service-{first},checkout-service-{second}""#
            )
        });
        let talks_to = talks_to.unwrap_or_default();
        let deleted = (stage == PodStage::Terminating)
            .then(|| format!(r#""deletionTimestamp":"{CREATION_TIME}","#));
        let deleted = deleted.unwrap_or_default();
        let spec = match stage {
            PodStage::Offered | PodStage::Unbound => workload.pod_spec(""),
            _ => workload.pod_spec(&format!(r#""nodeName":"{}","#, node_name(self.node))),
        };
        let status = match stage {
            PodStage::Running | PodStage::Terminating => {
                let condition = |kind| {
                    format!(
                        r#"{{"type":"{kind}","status":"True","lastProbeTime":null,"lastTransitionTime":"{CREATION_TIME}"}}"#
                    )
                };
                let conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
                    .map(condition)
                    .join(",");
                let slot = self.slot;
                format!(
                    r#""phase":"Running","conditions":[{conditions}],"hostIP":"198.19.0.1","podIP":"198.18.0.1","podIPs":[{{"ip":"198.18.0.1"}}],"startTime":"{CREATION_TIME}","containerStatuses":[{{"name":"main","state":{{"running":{{"startedAt":"{CREATION_TIME}"}}}},"lastState":{{}},"ready":true,"restartCount":0,"started":true,"image":"registry.invalid/shop/app:1.42.0","imageID":"registry.invalid/shop/app@sha256:{slot:064x}","containerID":"containerd://{slot:064x}"}}]"#
                )
            }
            _ => r#""phase":"Pending""#.into(),
        };
        let group = if kind == "Job" { "batch" } else { "apps" };
        format!(
            r#"{{"metadata":{{{managed}{deleted}{identity},"uid":"{uid}","resourceVersion":"1","creationTimestamp":"{CREATION_TIME}","annotations":{{"prometheus.io/scrape":"true"{talks_to}}},"ownerReferences":[{{"apiVersion":"{group}/v1","kind":"{kind}","name":"{owner}","uid":"{owner_uid}","controller":true,"blockOwnerDeletion":true}}]}},{spec},"status":{{{status},"qosClass":"Burstable"}}}}"#
        )
    }

    pub fn metrics(&self, at: &str, sample: u64) -> String {
        let (identity, usage) = (self.identity(), usage(self.usage(sample)));
        format!(
            r#"{{"metadata":{{{identity},"creationTimestamp":"{at}"}},"timestamp":"{at}","window":"15s","containers":[{{"name":"main","usage":{usage}}}]}}"#
        )
    }
}

pub fn node_metrics(node: usize, at: &str, used: [f32; 2]) -> String {
    let (name, usage) = (node_name(node), usage(used));
    format!(
        r#"{{"metadata":{{"name":"{name}"}},"timestamp":"{at}","window":"15s","usage":{usage}}}"#
    )
}

fn usage([cores, mebibytes]: [f32; 2]) -> String {
    let (nanocores, kibibytes) = ((cores * 1e9) as u64, (mebibytes * 1024.0) as u64);
    format!(r#"{{"cpu":"{nanocores}n","memory":"{kibibytes}Ki"}}"#)
}

/// trimtab moves only the pods of a scheduler that is known to call it.
pub fn shared_state() -> String {
    let now = Timestamp::now();
    format!(
        r#"{{"metadata":{{"name":"trimtab-state","namespace":"default","uid":"1"}},"data":{{"scheduler.default-scheduler":"{now}"}}}}"#
    )
}
