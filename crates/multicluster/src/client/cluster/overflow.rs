//! Additional connections for a cluster that has more watches than one connection can carry.

use std::sync::{Arc, Weak};

use http::{Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use tokio::sync::Mutex;

use super::probe;
use crate::{
    Error,
    client::transport::{Connection, ResponseBody},
};

/// kube-apiserver allows 100 streams on a connection, and other requests need some of them.
const MAX_WATCHES_PER_CONNECTION: usize = 60;

/// The additional connections. Each stays open while it has a watch, and closes with the main
/// connection.
#[derive(Default)]
pub(super) struct OverflowPool(Mutex<Vec<Weak<Connection>>>);

impl OverflowPool {
    /// Opens a watch on `main` if `main` has a free watch slot, and otherwise on an additional
    /// connection, which must reach the cluster with `identity`.
    pub async fn open_watch(
        &self,
        main: Arc<Connection>,
        identity: Option<&str>,
        request: Request<Body>,
    ) -> Result<Response<ResponseBody>, Error> {
        let (connection, slot) = match main.acquire_watch_slot(MAX_WATCHES_PER_CONNECTION) {
            Some(slot) => (main, slot),
            None => Box::pin(self.acquire_overflow_slot(&main, identity)).await?,
        };
        let response = connection.send(request).await?;
        Ok(response.map(|body| {
            let hold_slot = move |frame| {
                let _held_until_body_is_dropped = (&connection, &slot);
                frame
            };
            body.map_frame(hold_slot).boxed_unsync()
        }))
    }

    async fn acquire_overflow_slot(
        &self,
        main: &Connection,
        identity: Option<&str>,
    ) -> Result<(Arc<Connection>, Arc<()>), Error> {
        let mut connections = self.0.lock().await;
        connections.retain(|connection| {
            connection
                .upgrade()
                .is_some_and(|connection| !connection.has_ended())
        });
        let try_acquire = |connection: Arc<Connection>| {
            connection
                .acquire_watch_slot(MAX_WATCHES_PER_CONNECTION)
                .map(|slot| (connection, slot))
        };
        if let Some(acquired) = connections
            .iter()
            .filter_map(Weak::upgrade)
            .find_map(try_acquire)
        {
            return Ok(acquired);
        }
        let additional = Arc::new(
            main.dial_additional()
                .await
                .map_err(|error| Error::Unreachable(error.message))?,
        );
        if !probe::verify_identity(&additional, identity).await? {
            return Err(Error::Unreachable(
                "an additional connection reached a cluster with another identity".into(),
            ));
        }
        connections.push(Arc::downgrade(&additional));
        let slot = additional
            .acquire_watch_slot(usize::MAX)
            .unwrap_or_default();
        Ok((additional, slot))
    }
}
