//! The Pod Security Standards, as a namespace's `enforce` label applies them in Kubernetes 1.34.
//!
//! Exemptions and older pinned versions are not known here, which can only refuse too much.

use std::collections::BTreeMap;

use serde_json::Value;

use super::items;

const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";
const BASELINE_CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";
const SELINUX_TYPES: &str = "container_t container_init_t container_kvm_t container_engine_t";
const SAFE_SYSCTLS: &str = "kernel.shm_rmid_forced net.ipv4.ip_local_port_range net.ipv4.ip_local_reserved_ports \
    net.ipv4.ip_unprivileged_port_start net.ipv4.ping_group_range net.ipv4.tcp_fin_timeout net.ipv4.tcp_keepalive_intvl \
    net.ipv4.tcp_keepalive_probes net.ipv4.tcp_keepalive_time net.ipv4.tcp_rmem net.ipv4.tcp_syncookies net.ipv4.tcp_wmem";
const RESTRICTED_VOLUMES: &str =
    "configMap csi downwardAPI emptyDir ephemeral image persistentVolumeClaim projected secret";
const CONFINED: &str = "RuntimeDefault Localhost";

type Strings = BTreeMap<String, String>;

/// Each control's name, and whether the pod meets it.
type Controls = Vec<(&'static str, bool)>;

pub fn violation(
    namespace_labels: &Strings,
    annotations: &Strings,
    spec: &Value,
) -> Option<String> {
    let level = namespace_labels
        .get(ENFORCE)
        .filter(|level| *level != "privileged")?;
    let pod = Pod(spec);
    let mut controls = pod.baseline(annotations);
    // The API server takes a level that it does not know for the strictest.
    if level != "baseline" {
        controls.extend(pod.restricted());
    }
    let broken: Vec<_> = controls
        .into_iter()
        .filter(|(_, is_met)| !is_met)
        .map(|(name, _)| name)
        .collect();
    (!broken.is_empty()).then(|| {
        format!(
            "its replacement would violate PodSecurity {level:?}: {}",
            broken.join(", ")
        )
    })
}

fn is_one_of(value: &Value, words: &str) -> bool {
    words.split(' ').any(|word| value == word)
}

fn is_unset(value: &Value) -> bool {
    value.is_null() || value == "" || value == 0
}

struct Pod<'a>(&'a Value);

impl Pod<'_> {
    fn containers(&self) -> impl Iterator<Item = &Value> {
        items(&self.0["initContainers"])
            .iter()
            .chain(items(&self.0["containers"]))
    }

    fn container_contexts(&self) -> impl Iterator<Item = &Value> {
        self.containers()
            .map(|container| &container["securityContext"])
    }

    /// Whether this holds of the pod's security context and of each container's.
    fn everywhere(&self, holds: impl Fn(&Value) -> bool) -> bool {
        self.container_contexts()
            .chain([&self.0["securityContext"]])
            .all(holds)
    }

    /// Whether each container has such a value, of its own or from the pod.
    fn inherits(&self, pointer: &str, holds: impl Fn(&Value) -> bool) -> bool {
        let of_pod = self.0["securityContext"].pointer(pointer);
        of_pod.is_none_or(&holds)
            && self
                .container_contexts()
                .all(|it| it.pointer(pointer).or(of_pod).is_some_and(&holds))
    }

    fn adds_only(&self, capabilities: &str) -> bool {
        let mut added = self
            .container_contexts()
            .flat_map(|it| items(&it["capabilities"]["add"]));
        added.all(|capability| is_one_of(capability, capabilities))
    }

    fn baseline(&self, annotations: &Strings) -> Controls {
        let spec = self.0;
        let unset_or = |value: &Value, words| is_unset(value) || is_one_of(value, words);
        let mut app_armor = annotations
            .iter()
            .filter(|(key, _)| key.starts_with(APP_ARMOR));
        let handlers = [
            "/livenessProbe",
            "/readinessProbe",
            "/startupProbe",
            "/lifecycle/postStart",
            "/lifecycle/preStop",
        ];
        let mut handlers = self
            .containers()
            .flat_map(|it| handlers.iter().filter_map(|path| it.pointer(path)));
        vec![
            (
                "host namespaces",
                ["hostNetwork", "hostPID", "hostIPC"]
                    .iter()
                    .all(|key| spec[key] != true),
            ),
            (
                "hostProcess",
                self.everywhere(|it| it["windowsOptions"]["hostProcess"] != true),
            ),
            ("privileged", self.everywhere(|it| it["privileged"] != true)),
            (
                "non-default capabilities",
                self.adds_only(BASELINE_CAPABILITIES),
            ),
            (
                "hostPath volumes",
                items(&spec["volumes"])
                    .iter()
                    .all(|it| it["hostPath"].is_null()),
            ),
            (
                "hostPort",
                self.containers()
                    .flat_map(|it| items(&it["ports"]))
                    .all(|it| is_unset(&it["hostPort"])),
            ),
            (
                "probe or lifecycle host",
                handlers.all(|it| {
                    is_unset(&it["httpGet"]["host"]) && is_unset(&it["tcpSocket"]["host"])
                }),
            ),
            (
                "AppArmor profile",
                self.everywhere(|it| unset_or(&it["appArmorProfile"]["type"], CONFINED))
                    && app_armor.all(|(_, profile)| profile != "unconfined"),
            ),
            (
                "seLinuxOptions",
                self.everywhere(|it| {
                    let options = &it["seLinuxOptions"];
                    unset_or(&options["type"], SELINUX_TYPES)
                        && is_unset(&options["user"])
                        && is_unset(&options["role"])
                }),
            ),
            (
                "procMount",
                self.everywhere(|it| unset_or(&it["procMount"], "Default")),
            ),
            (
                "unconfined seccompProfile",
                self.everywhere(|it| unset_or(&it["seccompProfile"]["type"], CONFINED)),
            ),
            (
                "sysctls",
                items(&spec["securityContext"]["sysctls"])
                    .iter()
                    .all(|it| is_one_of(&it["name"], SAFE_SYSCTLS)),
            ),
        ]
    }

    fn restricted(&self) -> Controls {
        let is_allowed = |volume: &Value| {
            RESTRICTED_VOLUMES
                .split(' ')
                .any(|kind| volume[kind].is_object())
        };
        let mut controls = vec![
            (
                "volume types",
                items(&self.0["volumes"]).iter().all(is_allowed),
            ),
            (
                "runAsNonRoot",
                self.inherits("/runAsNonRoot", |it| it == true),
            ),
            ("runAsUser", self.everywhere(|it| it["runAsUser"] != 0)),
        ];
        if self.0["os"]["name"] != "windows" {
            let drops_all = |it: &Value| {
                items(&it["capabilities"]["drop"])
                    .iter()
                    .any(|it| it == "ALL")
            };
            controls.extend([
                (
                    "allowPrivilegeEscalation",
                    self.container_contexts()
                        .all(|it| it["allowPrivilegeEscalation"] == false),
                ),
                (
                    "seccompProfile",
                    self.inherits("/seccompProfile/type", |it| is_one_of(it, CONFINED)),
                ),
                (
                    "unrestricted capabilities",
                    self.container_contexts().all(drops_all) && self.adds_only("NET_BIND_SERVICE"),
                ),
            ]);
        }
        controls
    }
}
