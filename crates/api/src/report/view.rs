//! The interface through which the HTTP server reads the controllers' state.

use std::collections::BTreeSet;

use futures::stream::BoxStream;

use super::{
    AccessGrant, ChangeEvent, ClusterReport, MemberExplanation, NodeReport, OrphanReport, Page,
    PageCursor, PlacementDetail, PlacementListItem, PlacementMetrics, PlanReport,
};
use crate::SelectiveDeployment;

/// The stream that [`FleetView::watch_changes`] returns.
pub type ChangeStream = BoxStream<'static, ChangeEvent>;

/// Read-only access to the fleet's cached state. Every method except [`Self::is_ready`] may block
/// its thread.
pub trait FleetView: Send + Sync {
    /// Returns whether the hub's caches are synced, regardless of the members. The readiness probe
    /// calls this method, so it must not wait for a lock that planning holds.
    fn is_ready(&self) -> bool;

    /// Streams the changes after this call. A subscriber that falls behind receives
    /// [`ChangeEvent::Resync`] instead of the events that were dropped.
    fn watch_changes(&self) -> ChangeStream;

    /// Lists members, sorted by name.
    fn list_clusters(&self, cursor: &PageCursor) -> Page<ClusterReport>;

    /// Returns the member called `name`.
    fn get_cluster(&self, name: &str) -> Option<ClusterReport>;

    /// Lists the nodes of `cluster`, or of all members, sorted by `cluster/name`.
    fn list_nodes(&self, cluster: Option<&str>, cursor: &PageCursor) -> Page<NodeReport>;

    /// Lists the namespaces that contain a SelectiveDeployment.
    fn list_tenants(&self) -> BTreeSet<String>;

    /// Lists SelectiveDeployments, sorted by `namespace/name`.
    fn list_placements(
        &self,
        filter: &PlacementFilter,
        cursor: &PageCursor,
    ) -> Page<PlacementListItem>;

    /// Lists the metrics of SelectiveDeployments, sorted by `namespace/name`.
    fn list_placement_metrics(
        &self,
        filter: &PlacementFilter,
        cursor: &PageCursor,
    ) -> Page<PlacementMetrics>;

    /// Returns the SelectiveDeployment that `query` names.
    fn get_placement(&self, query: &PlacementQuery) -> Option<PlacementDetail>;

    /// Explains the placement for each member, sorted by name. Returns `None` if the
    /// SelectiveDeployment does not exist.
    fn explain_placement(
        &self,
        query: &PlacementQuery,
        cursor: &PageCursor,
    ) -> Option<Page<MemberExplanation>>;

    /// Computes the effect of applying `proposed`, which must have a namespace and a name. Reads
    /// its dependencies from the hub.
    fn plan_deployment(
        &self,
        proposed: SelectiveDeployment,
        visibility: Visibility,
    ) -> Result<PlanReport, HubReadError>;

    /// Lists all grants, sorted by name.
    fn list_access_grants(&self) -> Vec<AccessGrant>;

    /// Lists all orphans, in no particular order.
    fn list_orphans(&self) -> Vec<OrphanReport>;
}

/// An object that a response depends on could not be read from the hub.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct HubReadError(pub String);

/// Selects the SelectiveDeployments to list.
#[derive(Clone, Debug, Default)]
pub struct PlacementFilter {
    /// If set, matches only these namespaces.
    pub namespaces: Option<BTreeSet<String>>,
    /// If set, matches only SelectiveDeployments with a placement in this member.
    pub cluster: Option<String>,
    /// If set, matches only SelectiveDeployments that select a node with this name.
    pub node: Option<String>,
}

/// Identifies one SelectiveDeployment, and limits the detail that is returned.
#[derive(Clone, Debug)]
pub struct PlacementQuery {
    pub namespace: String,
    pub name: String,
    /// If set, only this member is returned.
    pub cluster: Option<String>,
    pub visibility: Visibility,
}

/// Which members and nodes a response may reveal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    /// Every member and node.
    Fleet,
    /// Only the members and nodes that the SelectiveDeployment's own status names.
    StatusOnly,
}
