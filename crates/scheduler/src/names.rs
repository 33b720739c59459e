//! Name types for members, nodes and workloads.

use std::{borrow::Borrow, fmt, ops::Deref};

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// Defines a newtype of `SmolStr` that can be looked up by `&str`.
macro_rules! define_name_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(SmolStr);

        impl $name {
/// Returns the name as a string slice.
pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(name: &str) -> Self {
                Self(name.into())
            }
        }

        impl From<String> for $name {
            fn from(name: String) -> Self {
                Self(name.into())
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }
    };
}

define_name_type! {
    /// A member cluster's name.
    MemberName
}
define_name_type! {
    /// A node's name, unique within its member.
    NodeName
}

/// Identifies a workload within a member.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkloadRef {
    pub namespace: SmolStr,
    pub kind: SmolStr,
    pub name: SmolStr,
}

/// The minimum length to which Kubernetes truncates a Deployment's name when it appends the pod
/// template hash to form a ReplicaSet name.
const DEPLOYMENT_NAME_PREFIX_LENGTH: usize = 242;

impl WorkloadRef {
    /// Creates a reference to the workload `namespace/name` of `kind`.
    pub fn new(namespace: &str, kind: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            kind: kind.into(),
            name: name.into(),
        }
    }

    /// Whether `kind` is not a built-in workload kind. The pods of a custom kind may be owned by
    /// intermediate objects that Landfall does not track.
    pub(crate) fn is_custom_kind(&self) -> bool {
        !matches!(
            self.kind.as_str(),
            "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" | "Job" | "CronJob"
        )
    }

    /// Whether a pod whose [`workload`](crate::PodRecord::workload) is `pod_workload` belongs to
    /// this workload.
    pub fn owns(&self, pod_workload: &Self) -> bool {
        match self.kind.as_str() {
            "CronJob" => pod_workload.to_index_key() == *self,
            "Deployment" if pod_workload.name.len() >= DEPLOYMENT_NAME_PREFIX_LENGTH => {
                pod_workload.to_index_key() == self.to_index_key()
                    && self.name.starts_with(pod_workload.name.as_str())
            }
            _ => self == pod_workload,
        }
    }

    /// Returns an index key that is equal for this workload and for every pod workload that it
    /// [`owns`](Self::owns).
    pub(crate) fn to_index_key(&self) -> Self {
        let build_key = |kind, name| Self::new(&self.namespace, kind, name);
        let parent_key = match self.kind.as_str() {
            "Deployment" => self
                .name
                .get(..DEPLOYMENT_NAME_PREFIX_LENGTH)
                .map(|name| build_key("Deployment", name)),
            // The name of a CronJob's Job ends in the scheduled time, in minutes since the Unix
            // epoch.
            "Job" => (self.name.rsplit_once('-'))
                .filter(|(_, minutes)| {
                    minutes.len() >= 8 && minutes.bytes().all(|byte| byte.is_ascii_digit())
                })
                .map(|(name, _)| build_key("CronJob", name)),
            _ => None,
        };
        parent_key.unwrap_or_else(|| self.clone())
    }
}

impl fmt::Display for WorkloadRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}
