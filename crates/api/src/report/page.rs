//! Response envelopes: pages, problem details and change events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One page of a list, sorted by key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}List")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `continue` parameter for the next page. Null on the last page.
    #[serde(rename = "continue")]
    pub next: Option<String>,
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            next: None,
        }
    }
}

impl<T> Page<T> {
    /// Applies `convert` to each item, and keeps the continue token.
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page {
            items: self.items.into_iter().map(convert).collect(),
            next: self.next,
        }
    }
}

/// Selects a page. Pagination is by key, not by index, so a change between two requests does not
/// repeat or skip other items.
#[derive(Clone, Debug)]
pub struct PageCursor {
    /// The key of the last item of the previous page. Empty for the first page.
    pub after: String,
    /// The maximum number of items. At least 1.
    pub limit: usize,
}

impl PageCursor {
    /// Splits `after` into its two parts, for keys of the form `group/name`.
    pub fn split_after_key(&self) -> (&str, &str) {
        self.after.split_once('/').unwrap_or((&self.after, ""))
    }

    /// Takes one page from `remaining`, which yields the items whose keys follow `after`, in order.
    pub fn take_page<T>(
        &self,
        remaining: impl IntoIterator<Item = T>,
        get_key: impl FnOnce(&T) -> String,
    ) -> Page<T> {
        let mut remaining = remaining.into_iter();
        let items: Vec<T> = remaining.by_ref().take(self.limit).collect();
        let next = items
            .last()
            .filter(|_| remaining.next().is_some())
            .map(get_key);
        Page { items, next }
    }
}

/// An error, sent as `application/problem+json` (RFC 9457).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Problem")]
pub struct ProblemDetails {
    /// The reason phrase of the HTTP status.
    pub title: String,
    pub status: u16,
    /// The cause, and its remedy.
    pub detail: String,
}

/// A notification that a resource should be fetched again. It contains no state.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind")]
#[schemars(rename = "Change")]
pub enum ChangeEvent {
    /// Fetch everything again. Sent first, and after events were dropped.
    Resync,
    /// A member was added, removed or updated.
    Cluster { name: String },
    /// Nodes of a member were added, removed or updated.
    Nodes { cluster: String },
    /// A SelectiveDeployment was created or deleted, or its status changed.
    Placement { namespace: String, name: String },
    /// A grant changed.
    Access,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn continue_token_is_set_only_if_items_remain() {
        let cursor = PageCursor {
            after: String::new(),
            limit: 2,
        };
        assert_eq!(
            cursor.take_page(1..=3, u8::to_string),
            Page {
                items: vec![1, 2],
                next: Some("2".into())
            }
        );
        assert_eq!(
            cursor.take_page(1..=2, u8::to_string),
            Page {
                items: vec![1, 2],
                next: None
            }
        );
    }
}
