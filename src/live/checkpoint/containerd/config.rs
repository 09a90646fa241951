//! The CRI's configs of a container and a sandbox, which containerd shows as JSON and takes as protobuf.
//!
//! A container's config refuses fields that are not here, so that none is dropped from a restored container.

use std::collections::BTreeMap;

use prost::Message;
use serde::{Deserialize, Serialize};

pub type Labels = BTreeMap<String, String>;

/// Each field is its name, its type and its protobuf attributes.
macro_rules! messages {
    ($($(#[$serde:meta])? $name:ident { $($field:ident: $type:ty = ($($proto:tt)*),)* })*) => {$(
        #[derive(Clone, Deserialize, Message, Serialize)]
        #[serde(default)]
        $(#[$serde])?
        pub struct $name { $(#[prost($($proto)*)] pub $field: $type,)* }
    )*};
}
pub(super) use messages;

messages! {
    #[serde(deny_unknown_fields)]
    ContainerConfig {
        metadata: Option<ContainerMetadata> = (message, optional, tag = "1"),
        image: Option<ImageSpec> = (message, optional, tag = "2"),
        command: Vec<String> = (string, repeated, tag = "3"),
        args: Vec<String> = (string, repeated, tag = "4"),
        working_dir: String = (string, tag = "5"),
        envs: Vec<KeyValue> = (message, repeated, tag = "6"),
        mounts: Vec<Mount> = (message, repeated, tag = "7"),
        labels: Labels = (btree_map = "string, string", tag = "9"),
        annotations: Labels = (btree_map = "string, string", tag = "10"),
        log_path: String = (string, tag = "11"),
        linux: Option<LinuxContainerConfig> = (message, optional, tag = "15"),
        stop_signal: i32 = (int32, tag = "18"),
    }
    ContainerMetadata {
        name: String = (string, tag = "1"),
        attempt: u32 = (uint32, tag = "2"),
    }
    ImageSpec {
        image: String = (string, tag = "1"),
        user_specified_image: String = (string, tag = "18"),
    }
    KeyValue {
        key: String = (string, tag = "1"),
        value: String = (string, tag = "2"),
    }
    #[serde(deny_unknown_fields)]
    Mount {
        container_path: String = (string, tag = "1"),
        host_path: String = (string, tag = "2"),
        readonly: bool = (bool, tag = "3"),
        selinux_relabel: bool = (bool, tag = "4"),
        recursive_read_only: bool = (bool, tag = "8"),
    }
    #[serde(deny_unknown_fields)]
    LinuxContainerConfig {
        resources: Option<Resources> = (message, optional, tag = "1"),
        security_context: Option<SecurityContext> = (message, optional, tag = "2"),
    }
    #[serde(deny_unknown_fields)]
    Resources {
        cpu_period: i64 = (int64, tag = "1"),
        cpu_quota: i64 = (int64, tag = "2"),
        cpu_shares: i64 = (int64, tag = "3"),
        memory_limit_in_bytes: i64 = (int64, tag = "4"),
        oom_score_adj: i64 = (int64, tag = "5"),
        hugepage_limits: Vec<HugepageLimit> = (message, repeated, tag = "8"),
        unified: Labels = (btree_map = "string, string", tag = "9"),
        memory_swap_limit_in_bytes: i64 = (int64, tag = "10"),
    }
    HugepageLimit {
        page_size: String = (string, tag = "1"),
        limit: u64 = (uint64, tag = "2"),
    }
    #[serde(deny_unknown_fields)]
    SecurityContext {
        capabilities: Option<Capabilities> = (message, optional, tag = "1"),
        namespace_options: Option<NamespaceOptions> = (message, optional, tag = "3"),
        run_as_user: Option<Int64Value> = (message, optional, tag = "5"),
        run_as_username: String = (string, tag = "6"),
        readonly_rootfs: bool = (bool, tag = "7"),
        supplemental_groups: Vec<i64> = (int64, repeated, tag = "8"),
        apparmor_profile: String = (string, tag = "9"),
        no_new_privs: bool = (bool, tag = "11"),
        run_as_group: Option<Int64Value> = (message, optional, tag = "12"),
        masked_paths: Vec<String> = (string, repeated, tag = "13"),
        readonly_paths: Vec<String> = (string, repeated, tag = "14"),
        seccomp: Option<SecurityProfile> = (message, optional, tag = "15"),
        apparmor: Option<SecurityProfile> = (message, optional, tag = "16"),
        supplemental_groups_policy: i32 = (int32, tag = "17"),
    }
    #[serde(deny_unknown_fields)]
    Capabilities {
        add_capabilities: Vec<String> = (string, repeated, tag = "1"),
        drop_capabilities: Vec<String> = (string, repeated, tag = "2"),
    }
    NamespaceOptions {
        network: i32 = (int32, tag = "1"),
        pid: i32 = (int32, tag = "2"),
        ipc: i32 = (int32, tag = "3"),
        userns_options: Option<UserNamespace> = (message, optional, tag = "5"),
    }
    UserNamespace {
        mode: i32 = (int32, tag = "1"),
    }
    Int64Value {
        value: i64 = (int64, tag = "1"),
    }
    SecurityProfile {
        profile_type: i32 = (int32, tag = "1"),
        localhost_ref: String = (string, tag = "2"),
    }

    SandboxConfig {
        metadata: Option<SandboxMetadata> = (message, optional, tag = "1"),
        hostname: String = (string, tag = "2"),
        log_directory: String = (string, tag = "3"),
        labels: Labels = (btree_map = "string, string", tag = "6"),
        annotations: Labels = (btree_map = "string, string", tag = "7"),
        linux: Option<LinuxSandboxConfig> = (message, optional, tag = "8"),
    }
    SandboxMetadata {
        name: String = (string, tag = "1"),
        uid: String = (string, tag = "2"),
        namespace: String = (string, tag = "3"),
        attempt: u32 = (uint32, tag = "4"),
    }
    LinuxSandboxConfig {
        cgroup_parent: String = (string, tag = "1"),
        security_context: Option<SandboxSecurityContext> = (message, optional, tag = "2"),
    }
    SandboxSecurityContext {
        namespace_options: Option<NamespaceOptions> = (message, optional, tag = "1"),
    }
}
