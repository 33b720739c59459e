//! The public snapshot of a member, and the events that report its changes.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use smol_str::SmolStr;

use crate::{Cluster, ConnectionState, ObjectKey, client::transport::LastContact};

/// A snapshot of a registered cluster. It contains no credential.
#[derive(Clone, Debug)]
pub struct RegisteredMember {
    /// A valid object name, unique among members. A Secret that claims a name in use becomes a
    /// member named `NAME-duplicate-HASH`, with reason `Duplicate`.
    pub name: SmolStr,
    /// The Secret's labels, and [`CLUSTER_LABEL`](crate::CLUSTER_LABEL).
    pub labels: BTreeMap<String, String>,
    /// The Secret's annotations, except those in which tools store a copy of the Secret.
    pub annotations: BTreeMap<String, String>,
    /// The Secret that registers the member.
    pub secret: ObjectKey,
    /// The Secret's UID. It changes when the Secret is recreated, or another Secret takes over the
    /// name.
    pub secret_uid: SmolStr,
    /// The expiry of the client certificate or token, if either declares one.
    pub credential_expiry: Option<Timestamp>,
    /// The API server's version, such as `v1.34.3`, once the server has responded.
    pub version: Option<String>,
    /// The state of the connection.
    pub state: ConnectionState,
    /// The member's client. It is set once the identity is known, and is kept across outages and
    /// credential changes. A change of identity closes and replaces it. A duplicate has none.
    pub cluster: Option<Cluster>,
    pub(super) contact: LastContact,
}

impl RegisteredMember {
    /// Returns the time at which this process last received data from the cluster, to the second.
    /// The value advances without a [`MemberEvent`].
    pub fn last_contact(&self) -> Option<Timestamp> {
        self.contact.get()
    }
}

impl PartialEq for RegisteredMember {
    fn eq(&self, other: &Self) -> bool {
        let Self {
            name,
            labels,
            annotations,
            secret,
            secret_uid,
            credential_expiry,
            version,
            state,
            cluster,
            contact: _,
        } = self;
        (name, labels, annotations, secret)
            == (
                &other.name,
                &other.labels,
                &other.annotations,
                &other.secret,
            )
            && (secret_uid, credential_expiry, version)
                == (&other.secret_uid, &other.credential_expiry, &other.version)
            && (state, cluster) == (&other.state, &other.cluster)
    }
}

/// An event that a [`ClusterWatcher`](crate::ClusterWatcher) passes to its handlers.
#[derive(Clone, Copy, Debug)]
pub enum MemberEvent<'a> {
    /// The handler has not received this member before.
    Added(&'a Arc<RegisteredMember>),
    /// A field of the member has changed.
    Changed {
        /// The member before the change.
        old: &'a Arc<RegisteredMember>,
        /// The member after the change.
        new: &'a Arc<RegisteredMember>,
    },
    /// No Secret registers the member any longer. Its cluster is already closed.
    Removed(&'a Arc<RegisteredMember>),
}

impl<'a> MemberEvent<'a> {
    /// Returns the latest snapshot of the member.
    pub fn member(&self) -> &'a Arc<RegisteredMember> {
        match *self {
            Self::Added(member) | Self::Changed { new: member, .. } | Self::Removed(member) => {
                member
            }
        }
    }

    /// Returns the member's cluster in the one event that introduces it. Start the member's
    /// controllers in that cluster; they stop when it is removed.
    pub fn added_cluster(&self) -> Option<&'a Cluster> {
        match *self {
            Self::Added(member) => member.cluster.as_ref(),
            Self::Changed { old, new } if old.cluster != new.cluster => new.cluster.as_ref(),
            Self::Changed { .. } | Self::Removed(_) => None,
        }
    }

    /// Returns the cluster that the member no longer has, because the member was removed or its
    /// identity changed. Discard what was cached from that cluster.
    pub fn removed_cluster(&self) -> Option<&'a Cluster> {
        match *self {
            Self::Removed(member) => member.cluster.as_ref(),
            Self::Changed { old, new } if old.cluster != new.cluster => old.cluster.as_ref(),
            Self::Changed { .. } | Self::Added(_) => None,
        }
    }
}
