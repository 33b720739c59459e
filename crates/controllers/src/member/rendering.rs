//! Renders a desired state within the render budget.
//!
//! A reconciler that must wait for the budget returns, and is enqueued when its reservation is
//! granted. Waiting in place would take a worker from the member's other tenants.

use landfall_planner::{
    Problem,
    assignment::DesiredState,
    render::{RenderedObjects, render_objects},
};
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::controller::MemberController;
use crate::render_budget::RenderReservation;

/// Renders `desired` and reserves its memory. Returns `None` if the reservation must wait.
/// `request` is the one that an earlier call left in `render_requests`.
pub fn render_within_budget(
    member: &MemberController,
    desired: &DesiredState,
    request: Option<oneshot::Receiver<RenderReservation>>,
) -> Option<(Result<RenderedObjects, Problem>, RenderReservation)> {
    let key = &desired.owner.key;
    let mut granted = None;
    if let Some(mut request) = request {
        match request.try_recv() {
            Err(TryRecvError::Empty) => {
                member.render_requests.lock().insert(key.clone(), request);
                return None;
            }
            result => granted = result.ok(),
        }
    }
    let rendered = render_objects(desired);
    let size = rendered.as_ref().map_or(0, RenderedObjects::estimate_size);
    let budget = &member.context.render_budget;
    let reservation = granted
        .filter(|granted| granted.byte_count >= size)
        .or_else(|| budget.try_reserve(&key.namespace, size));
    if let Some(reservation) = reservation {
        return Some((rendered, reservation));
    }

    let (sender, request) = oneshot::channel();
    member.render_requests.lock().insert(key.clone(), request);
    let reservation = budget.reserve(&key.namespace, size);
    let queue = member.handle.assignment_queue.clone();
    let key = key.clone();
    member.cluster().spawn_task("render-budget", async move {
        if sender.send(reservation.await).is_ok() {
            queue.add(key);
        }
    });
    None
}
