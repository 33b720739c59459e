//! Object kinds, and the properties of the built-in ones that need no API discovery.

use std::{
    fmt,
    ops::Deref,
    sync::{Arc, LazyLock},
};

use smol_str::SmolStr;

/// The API group of Roles and RoleBindings.
pub const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// A kind without its version, displayed as `Kind.group`. Built-in kinds are interned.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind(Arc<GroupKind>);

/// The API group and name of a [`Kind`].
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupKind {
    pub group: SmolStr,
    pub name: SmolStr,
    /// The kind's index in [`BUILTIN_KINDS`].
    builtin_index: Option<usize>,
}

impl Deref for Kind {
    type Target = GroupKind;

    fn deref(&self) -> &GroupKind {
        &self.0
    }
}

/// A kind that any tenant may deploy.
#[derive(Debug)]
pub struct BuiltinKind {
    pub group: &'static str,
    pub name: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
}

/// The built-in kinds in apply order: the objects that pods need precede the workloads.
pub const BUILTIN_KINDS: [BuiltinKind; 15] = [
    define_builtin("", "ServiceAccount", "v1", "serviceaccounts"),
    define_builtin("", "ConfigMap", "v1", "configmaps"),
    define_builtin("", "Secret", "v1", "secrets"),
    define_builtin("", "PersistentVolumeClaim", "v1", "persistentvolumeclaims"),
    define_builtin(
        "networking.k8s.io",
        "NetworkPolicy",
        "v1",
        "networkpolicies",
    ),
    define_builtin("", "Service", "v1", "services"),
    define_builtin(
        "policy",
        "PodDisruptionBudget",
        "v1",
        "poddisruptionbudgets",
    ),
    define_builtin("apps", "Deployment", "v1", "deployments"),
    define_builtin("apps", "DaemonSet", "v1", "daemonsets"),
    define_builtin("apps", "StatefulSet", "v1", "statefulsets"),
    define_builtin("apps", "ReplicaSet", "v1", "replicasets"),
    define_builtin("batch", "Job", "v1", "jobs"),
    define_builtin("batch", "CronJob", "v1", "cronjobs"),
    define_builtin(
        "autoscaling",
        "HorizontalPodAutoscaler",
        "v2",
        "horizontalpodautoscalers",
    ),
    define_builtin("networking.k8s.io", "Ingress", "v1", "ingresses"),
];

const fn define_builtin(
    group: &'static str,
    name: &'static str,
    version: &'static str,
    plural: &'static str,
) -> BuiltinKind {
    BuiltinKind {
        group,
        name,
        version,
        plural,
    }
}

/// Kubernetes' built-in cluster-scoped kinds, by group. API discovery in the member identifies any
/// others.
const CLUSTER_SCOPED_KINDS: [(&str, &[&str]); 10] = [
    ("", &["Namespace", "Node", "PersistentVolume"]),
    (RBAC_GROUP, &["ClusterRole", "ClusterRoleBinding"]),
    ("apiextensions.k8s.io", &["CustomResourceDefinition"]),
    ("apiregistration.k8s.io", &["APIService"]),
    (
        "storage.k8s.io",
        &["StorageClass", "CSIDriver", "CSINode", "VolumeAttachment"],
    ),
    ("scheduling.k8s.io", &["PriorityClass"]),
    ("node.k8s.io", &["RuntimeClass"]),
    ("networking.k8s.io", &["IngressClass"]),
    (
        "flowcontrol.apiserver.k8s.io",
        &["FlowSchema", "PriorityLevelConfiguration"],
    ),
    (
        "admissionregistration.k8s.io",
        &[
            "MutatingWebhookConfiguration",
            "ValidatingWebhookConfiguration",
            "ValidatingAdmissionPolicy",
            "ValidatingAdmissionPolicyBinding",
        ],
    ),
];

impl Kind {
    /// Returns the kind `name` in `group`. A built-in kind is not allocated again.
    pub fn new(group: &str, name: &str) -> Self {
        fn allocate_kind(group: &str, name: &str, builtin_index: Option<usize>) -> Kind {
            Kind(Arc::new(GroupKind {
                group: group.into(),
                name: name.into(),
                builtin_index,
            }))
        }
        static INTERNED: LazyLock<[Kind; BUILTIN_KINDS.len()]> = LazyLock::new(|| {
            std::array::from_fn(|index| {
                allocate_kind(
                    BUILTIN_KINDS[index].group,
                    BUILTIN_KINDS[index].name,
                    Some(index),
                )
            })
        });
        let interned = INTERNED
            .iter()
            .find(|kind| kind.name == name && kind.group == group);
        interned
            .cloned()
            .unwrap_or_else(|| allocate_kind(group, name, None))
    }

    /// Returns the kind of an object with this `apiVersion` and `kind`.
    pub fn from_api_version(api_version: &str, name: &str) -> Self {
        Self::new(
            api_version.split_once('/').map_or("", |(group, _)| group),
            name,
        )
    }

    /// Parses `Kind.group`.
    pub fn parse(text: &str) -> Self {
        let (name, group) = text.split_once('.').unwrap_or((text, ""));
        Self::new(group, name)
    }

    /// Returns the built-in kind called `name`, ignoring case.
    pub fn from_builtin_name(name: &str) -> Option<Self> {
        BUILTIN_KINDS
            .iter()
            .find(|builtin| builtin.name.eq_ignore_ascii_case(name))
            .map(BuiltinKind::to_kind)
    }

    /// Returns this kind's entry in [`BUILTIN_KINDS`].
    pub fn as_builtin(&self) -> Option<&'static BuiltinKind> {
        BUILTIN_KINDS.get(self.builtin_index?)
    }

    /// Returns whether this is the built-in kind `name`, and not a custom kind with the same name.
    pub fn is_builtin_named(&self, name: &str) -> bool {
        self.name == name && self.as_builtin().is_some()
    }

    /// Returns whether this is one of Kubernetes' built-in cluster-scoped kinds.
    pub fn is_cluster_scoped(&self) -> bool {
        CLUSTER_SCOPED_KINDS
            .iter()
            .any(|(group, names)| self.group == *group && names.contains(&self.name.as_str()))
    }

    /// Returns whether this is the core Pod kind.
    pub fn is_bare_pod(&self) -> bool {
        self.group.is_empty() && self.name == "Pod"
    }

    /// Returns whether this kind is in [`RBAC_GROUP`].
    pub fn is_rbac(&self) -> bool {
        self.group == RBAC_GROUP
    }

    /// Returns whether this is a built-in kind with a pod template.
    pub fn is_workload(&self) -> bool {
        self.as_builtin()
            .is_some_and(|builtin| matches!(builtin.group, "apps" | "batch"))
    }

    /// Returns whether `spec.replicas` sets the number of pods for this kind.
    pub fn is_replicated(&self) -> bool {
        self.is_builtin_named("Deployment")
            || self.is_builtin_named("ReplicaSet")
            || self.is_builtin_named("StatefulSet")
    }

    /// Returns whether objects of this kind can be copied from the hub as dependencies.
    pub fn is_dependency(&self) -> bool {
        self.is_builtin_named("ConfigMap")
            || self.is_builtin_named("Secret")
            || self.is_builtin_named("ServiceAccount")
    }

    /// Returns the kind's index in apply order. Kinds allowed by `extraKinds` are applied just
    /// before the workloads, which may need them.
    pub fn apply_order(&self) -> usize {
        let find_index = |name: &str| {
            BUILTIN_KINDS
                .iter()
                .position(|builtin| builtin.name == name)
        };
        find_index(
            self.as_builtin()
                .map_or("PodDisruptionBudget", |builtin| builtin.name),
        )
        .unwrap_or_default()
    }
}

impl BuiltinKind {
    /// Returns the interned [`Kind`].
    pub fn to_kind(&self) -> Kind {
        Kind::new(self.group, self.name)
    }

    /// Returns the `apiVersion`, such as `v1` or `apps/v1`.
    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.to_owned()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group.is_empty() {
            formatter.write_str(&self.name)
        } else {
            write!(formatter, "{}.{}", self.name, self.group)
        }
    }
}
