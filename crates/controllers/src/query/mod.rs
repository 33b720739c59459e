//! Implements [`FleetView`], the read-only queries behind the HTTP API.
//!
//! A query copies what it needs under the state lock, and formats the response after releasing it.

mod dry_run;
mod explain;
mod fleet;
mod outline;
mod placements;
mod selection;

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering},
};

use futures::{StreamExt, stream};
use landfall_api::{SelectiveDeployment, report::*};
use tokio::sync::broadcast::{Receiver, error::RecvError};

use crate::context::Context;

/// Answers queries from the controllers' state.
pub struct FleetQuery {
    context: Arc<Context>,
}

impl FleetQuery {
    /// Creates a view of the state in `context`.
    pub fn new(context: Arc<Context>) -> Self {
        Self { context }
    }
}

impl FleetView for FleetQuery {
    fn is_ready(&self) -> bool {
        self.context.is_synced.load(Ordering::Relaxed)
    }

    fn watch_changes(&self) -> ChangeStream {
        build_change_stream(self.context.changes.subscribe())
    }

    fn list_clusters(&self, cursor: &PageCursor) -> Page<ClusterReport> {
        fleet::list_clusters(&self.context.state.lock(), cursor)
    }

    fn get_cluster(&self, name: &str) -> Option<ClusterReport> {
        fleet::get_cluster(&self.context.state.lock(), name)
    }

    fn list_nodes(&self, cluster: Option<&str>, cursor: &PageCursor) -> Page<NodeReport> {
        let page = fleet::snapshot_nodes(&self.context.state.lock(), cluster, cursor);
        page.map(fleet::NodeSnapshot::into_report)
    }

    fn list_tenants(&self) -> BTreeSet<String> {
        placements::list_tenants(&self.context.state.lock())
    }

    fn list_placements(
        &self,
        filter: &PlacementFilter,
        cursor: &PageCursor,
    ) -> Page<PlacementListItem> {
        placements::list_deployments(&self.context, filter, cursor, |summary, placements| {
            PlacementListItem {
                summary,
                placements: placements
                    .iter()
                    .take(MAX_MEMBERS_PER_LIST_ITEM)
                    .cloned()
                    .collect(),
            }
        })
    }

    fn list_placement_metrics(
        &self,
        filter: &PlacementFilter,
        cursor: &PageCursor,
    ) -> Page<PlacementMetrics> {
        placements::list_deployments(&self.context, filter, cursor, PlacementMetrics::new)
    }

    fn get_placement(&self, query: &PlacementQuery) -> Option<PlacementDetail> {
        placements::get_deployment_detail(&self.context, query)
    }

    fn explain_placement(
        &self,
        query: &PlacementQuery,
        cursor: &PageCursor,
    ) -> Option<Page<MemberExplanation>> {
        explain::explain_deployment(&self.context, query, cursor)
    }

    fn plan_deployment(
        &self,
        proposed: SelectiveDeployment,
        visibility: Visibility,
    ) -> Result<PlanReport, HubReadError> {
        dry_run::preview_deployment(&self.context, &proposed, visibility)
    }

    fn list_access_grants(&self) -> Vec<AccessGrant> {
        self.context.rbac.list_grants()
    }

    fn list_orphans(&self) -> Vec<OrphanReport> {
        fleet::list_orphans(&self.context)
    }
}

/// Converts `receiver` to a stream, in which [`ChangeEvent::Resync`] replaces the events that a
/// lagging subscriber missed.
fn build_change_stream(receiver: Receiver<ChangeEvent>) -> ChangeStream {
    stream::unfold(receiver, |mut receiver| async move {
        match receiver.recv().await {
            Ok(change) => Some((change, receiver)),
            Err(RecvError::Lagged(_)) => Some((ChangeEvent::Resync, receiver)),
            Err(RecvError::Closed) => None,
        }
    })
    .boxed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lagging_subscriber_receives_a_resync_first() {
        let (sender, receiver) = tokio::sync::broadcast::channel(2);
        for _ in 0..3 {
            sender.send(ChangeEvent::Access).unwrap();
        }
        drop(sender);
        let events: Vec<_> = build_change_stream(receiver).collect().await;
        assert!(matches!(
            events[..],
            [
                ChangeEvent::Resync,
                ChangeEvent::Access,
                ChangeEvent::Access
            ]
        ));
    }
}
