//! The URL paths and query strings of Kubernetes resources.

use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use smol_str::SmolStr;

use crate::{Error, ObjectKey};

const PERCENT_ENCODE_SET: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// The path of a collection, an object or a subresource.
///
/// Any text is safe in any segment: a request rejects a segment that would address another
/// resource.
///
/// ```
/// # use landfall_multicluster::ResourcePath;
/// let scale = ResourcePath::new("apps/v1", "deployments")
///     .in_namespace("shop")
///     .with_name("web")
///     .with_subresource("scale");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ResourcePath {
    api_version: SmolStr,
    plural: SmolStr,
    namespace: SmolStr,
    name: Option<SmolStr>,
    subresource: Option<SmolStr>,
}

impl ResourcePath {
    /// Creates the path of a resource's collection in all namespaces.
    pub fn new(api_version: impl Into<SmolStr>, plural: impl Into<SmolStr>) -> Self {
        Self {
            api_version: api_version.into(),
            plural: plural.into(),
            namespace: SmolStr::default(),
            name: None,
            subresource: None,
        }
    }

    /// Creates the path of the collection of `K` in all namespaces.
    pub fn of<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self::new(K::api_version(&()), K::plural(&()))
    }

    /// Restricts the path to `namespace`. An empty string means no namespace, as in [`ObjectKey`].
    pub fn in_namespace(self, namespace: impl Into<SmolStr>) -> Self {
        Self {
            namespace: namespace.into(),
            ..self
        }
    }

    /// Restricts the path to the object `name`.
    pub fn with_name(self, name: impl Into<SmolStr>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Restricts the path to the object with `key`.
    pub fn with_key(self, key: &ObjectKey) -> Self {
        self.in_namespace(key.namespace.clone())
            .with_name(key.name.clone())
    }

    /// Appends a subresource, such as `status` or `eviction`.
    pub fn with_subresource(self, subresource: impl Into<SmolStr>) -> Self {
        Self {
            subresource: Some(subresource.into()),
            ..self
        }
    }

    pub(crate) fn is_object(&self) -> bool {
        self.name.is_some()
    }

    /// Builds the request target. Parameters of `query` with an empty value are omitted.
    pub(crate) fn build_url(&self, query: &[(&str, &str)]) -> Result<String, Error> {
        let mut url = build_group_version_url(&self.api_version)?;
        if !self.namespace.is_empty() {
            url.push_str("/namespaces");
            push_segment(&mut url, &self.namespace)?;
        }
        for segment in [
            Some(&self.plural),
            self.name.as_ref(),
            self.subresource.as_ref(),
        ]
        .into_iter()
        .flatten()
        {
            push_segment(&mut url, segment)?;
        }
        for (index, (key, value)) in query
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .enumerate()
        {
            let _ = write!(
                url,
                "{}{key}={}",
                if index == 0 { '?' } else { '&' },
                utf8_percent_encode(value, PERCENT_ENCODE_SET)
            );
        }
        Ok(url)
    }
}

pub(crate) fn build_group_version_url(api_version: &str) -> Result<String, Error> {
    let mut url = String::with_capacity(160);
    url.push_str(if api_version.contains('/') {
        "/apis"
    } else {
        "/api"
    });
    for segment in api_version.splitn(2, '/') {
        push_segment(&mut url, segment)?;
    }
    Ok(url)
}

/// The API server percent-decodes a path before it splits the path, so encoding alone would not
/// keep a slash inside `segment`.
fn push_segment(url: &mut String, segment: &str) -> Result<(), Error> {
    if matches!(segment, "" | "." | "..") || segment.contains(['/', '%']) {
        return Err(Error::InvalidRequest(format!(
            "{segment:?} is not a valid name: it may not be empty, \".\" or \"..\", or contain \
             \"/\" or \"%\""
        )));
    }
    url.push('/');
    url.extend(utf8_percent_encode(segment, PERCENT_ENCODE_SET));
    Ok(())
}

/// A collection and its selectors, for a list or a watch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListSource {
    /// The path of the collection.
    pub path: ResourcePath,
    /// A label selector; empty to select all objects.
    pub label_selector: String,
    /// A field selector; empty to select all objects.
    pub field_selector: String,
    /// Whether the server sends only each object's `metadata`.
    pub metadata_only: bool,
}

impl ListSource {
    /// Selects all objects of the collection at `path`.
    pub fn new(path: ResourcePath) -> Self {
        Self {
            path,
            label_selector: String::new(),
            field_selector: String::new(),
            metadata_only: false,
        }
    }

    /// Sets the label selector.
    pub fn with_label_selector(self, selector: impl Into<String>) -> Self {
        Self {
            label_selector: selector.into(),
            ..self
        }
    }

    /// Sets the field selector.
    pub fn with_field_selector(self, selector: impl Into<String>) -> Self {
        Self {
            field_selector: selector.into(),
            ..self
        }
    }

    /// Requests only the `metadata` of each object.
    pub fn metadata_only(self) -> Self {
        Self {
            metadata_only: true,
            ..self
        }
    }

    pub(crate) fn build_url(&self, query: &[(&str, &str)]) -> Result<String, Error> {
        let selectors = [
            ("labelSelector", &*self.label_selector),
            ("fieldSelector", &*self.field_selector),
        ];
        self.path.build_url(&[query, &selectors].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percent_encodes_names_and_selectors() {
        let roles = ResourcePath::new("rbac.authorization.k8s.io/v1", "roles").in_namespace("shop");
        assert_eq!(
            roles.with_name("a:b c?d#e").build_url(&[]).unwrap(),
            "/apis/rbac.authorization.k8s.io/v1/namespaces/shop/roles/a%3Ab%20c%3Fd%23e"
        );
        let pods =
            ListSource::new(ResourcePath::new("v1", "pods")).with_label_selector("a=b&watch=true");
        assert_eq!(
            pods.build_url(&[("continue", "")]).unwrap(),
            "/api/v1/pods?labelSelector=a%3Db%26watch%3Dtrue"
        );
    }

    #[test]
    fn rejects_segments_that_would_address_another_resource() {
        for name in ["", ".", "..", "web/status", "web%2Fstatus"] {
            assert!(
                ResourcePath::new("v1", "pods")
                    .in_namespace("shop")
                    .with_name(name)
                    .build_url(&[])
                    .is_err(),
                "{name}"
            );
        }
        assert!(
            ResourcePath::new("v1", "pods")
                .in_namespace("a/secrets")
                .build_url(&[])
                .is_err()
        );
        assert!(
            ResourcePath::new("apps/v1/namespaces", "pods")
                .build_url(&[])
                .is_err()
        );
    }
}
