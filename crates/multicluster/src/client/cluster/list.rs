//! Paginated lists, decoded object by object as the response arrives.

use std::{pin::pin, time::Duration};

use http_body_util::BodyExt;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{sync::Semaphore, time::timeout};

use super::{
    Cluster,
    requests::{accept, build_get_request},
};
use crate::client::{Error, ListSource, error::decode_json, json_splitter::JsonSplitter};

const PAGE_SIZE: &str = "500";
/// Limits the pages that the whole process reads at once, which bounds memory when a thousand
/// clusters connect together.
static PAGE_PERMITS: Semaphore = Semaphore::const_new(32);
/// A page that takes longer releases its permit: it is waiting on the network, so it holds little
/// memory.
const PERMIT_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
struct ListEnvelope {
    metadata: ListMeta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMeta {
    resource_version: String,
    r#continue: Option<String>,
}

impl Cluster {
    /// Reads a whole collection, page by page. Fails if any object does not decode as `T`.
    pub async fn list<T: DeserializeOwned>(&self, source: &ListSource) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        list_raw_objects(self, source, |json| {
            items.push(decode_json(json).map_err(Error::Decode))
        })
        .await?;
        items.into_iter().collect()
    }

    /// Reads a collection as it was at `resource_version`, in one page. Fails with HTTP 410 once
    /// the server has compacted that version.
    pub async fn list_at_version<T: DeserializeOwned>(
        &self,
        source: &ListSource,
        resource_version: &str,
    ) -> Result<Vec<T>, Error> {
        let query = [
            ("resourceVersion", resource_version),
            ("resourceVersionMatch", "Exact"),
        ];
        let mut items = Vec::new();
        read_page(self, source, &query, &mut |json: &[u8]| {
            items.push(decode_json(json).map_err(Error::Decode))
        })
        .await?;
        items.into_iter().collect()
    }
}

/// Calls `handle_object` with the JSON of each object in one consistent list. Returns the list's
/// resource version.
pub(crate) async fn list_raw_objects(
    cluster: &Cluster,
    source: &ListSource,
    mut handle_object: impl FnMut(&[u8]),
) -> Result<String, Error> {
    let mut continue_token = String::new();
    loop {
        cluster.connection_slot().get_connection().await?;
        let permit = PAGE_PERMITS.acquire().await;
        let query = [("limit", PAGE_SIZE), ("continue", &continue_token)];
        let metadata = {
            let mut page = pin!(read_page(cluster, source, &query, &mut handle_object));
            let result_in_time = timeout(PERMIT_TIMEOUT, &mut page).await;
            drop(permit);
            match result_in_time {
                Ok(result) => result?,
                Err(_) => page.await?,
            }
        };
        match metadata.r#continue.filter(|token| !token.is_empty()) {
            Some(token) => continue_token = token,
            None => return Ok(metadata.resource_version),
        }
    }
}

/// Reads the collection's current resource version, by listing the metadata of one object.
pub(crate) async fn get_current_resource_version(
    cluster: &Cluster,
    source: &ListSource,
) -> Result<String, Error> {
    let source = source.clone().with_label_selector("").metadata_only();
    Ok(read_page(cluster, &source, &[("limit", "1")], &mut |_| {})
        .await?
        .resource_version)
}

async fn read_page(
    cluster: &Cluster,
    source: &ListSource,
    query: &[(&str, &str)],
    handle_object: &mut impl FnMut(&[u8]),
) -> Result<ListMeta, Error> {
    let accept = if source.metadata_only {
        accept::METADATA_LIST
    } else {
        accept::JSON
    };
    let request = build_get_request(source.build_url(query)?, accept)?;
    let mut body = cluster.send_streaming(request).await?;
    let mut splitter = JsonSplitter::for_list();
    while let Some(frame) = body.frame().await {
        splitter.push_chunk(&frame?.into_data().unwrap_or_default(), |json| {
            handle_object(json);
            Ok(())
        })?;
    }
    // The envelope of a truncated list does not decode, so that list is never treated as complete.
    Ok(decode_json::<ListEnvelope>(&splitter.envelope)
        .map_err(Error::Decode)?
        .metadata)
}
