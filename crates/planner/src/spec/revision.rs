//! Revisions: immutable snapshots of a spec's content and its dependencies, and their stored
//! format.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, BufReader, Read, Write},
    sync::Arc,
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use landfall_api::{deployment::SelectiveDeploymentStatus, digest::compute_digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smol_str::SmolStr;

use super::{
    compiled::CompiledSpec,
    content::{ContentOrigin, RevisionContent},
    hooks::Pipeline,
};
use crate::{Problem, manifest::ObjectId};

/// Tenants can write the Secrets that store revisions, so the memory for decoding one is bounded.
/// The limit is above what the largest permitted spec and dependencies need.
const MAX_DECODED_BYTES: usize = 160 << 20;
/// The approximate memory of a JSON object's map, and of one more value in a map or an array.
const OBJECT_BYTES: usize = 512;
const VALUE_BYTES: usize = size_of::<Value>();

const FORMAT_VERSION: u32 = 1;

/// A compiled spec, with the dependencies that the hub had when the revision was created. Revisions
/// are equal if their digests are.
#[derive(Debug)]
pub struct Revision {
    /// The sequence number that the status shows.
    pub number: u32,
    /// The digest of the spec's content and the dependencies.
    pub digest: SmolStr,
    pub spec: Arc<CompiledSpec>,
    pub dependencies: BTreeMap<ObjectId, Arc<Value>>,
}

impl PartialEq for Revision {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

/// The stored format of a revision: this struct as gzipped JSON.
#[derive(Serialize, Deserialize)]
struct SavedRevision {
    format: u32,
    number: u32,
    content: RevisionContent,
    dependencies: Vec<Arc<Value>>,
}

/// Passes JSON through, and fails once its decoded form would exceed [`MAX_DECODED_BYTES`].
struct BoundedJsonReader<R> {
    inner: R,
    decoded_bytes: usize,
    state: LexerState,
}

#[derive(Clone, Copy)]
enum LexerState {
    Structure,
    String,
    /// After a backslash.
    Escape,
    /// In a `\u` escape, with this many digits left.
    Digits(u8),
}

impl<R> BoundedJsonReader<R> {
    fn new(inner: R) -> Self {
        Self {
            inner,
            decoded_bytes: 0,
            state: LexerState::Structure,
        }
    }
}

impl<R: Read> Read for BoundedJsonReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        for byte in &buffer[..length] {
            let (state, size) = match (self.state, byte) {
                (LexerState::Structure, b'"') => (LexerState::String, 1),
                (LexerState::Structure, b'{') => (LexerState::Structure, OBJECT_BYTES),
                (LexerState::Structure, b'[' | b',') => (LexerState::Structure, VALUE_BYTES),
                (LexerState::Structure, _) | (LexerState::String, b'"') => {
                    (LexerState::Structure, 1)
                }
                (LexerState::String, b'\\') => (LexerState::Escape, 0),
                (LexerState::Escape, b'u') => (LexerState::Digits(4), 0),
                (LexerState::Digits(count @ 2..), _) => (LexerState::Digits(count - 1), 0),
                _ => (LexerState::String, 1),
            };
            self.state = state;
            self.decoded_bytes += size;
        }
        if self.decoded_bytes > MAX_DECODED_BYTES {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        Ok(length)
    }
}

/// Why [`Revision::decode`] failed.
#[derive(Debug, thiserror::Error)]
pub enum RevisionDecodeError {
    /// The parser's error is omitted, because it can quote a Secret's data.
    #[error("the saved revision is not gzipped JSON that decodes within 160 MiB")]
    Malformed,
    /// A newer release wrote the revision.
    #[error("the saved revision has format {0}, which requires a newer version of Landfall")]
    UnsupportedFormat(u32),
    /// The content fails validation.
    #[error(transparent)]
    Invalid(#[from] Problem),
}

impl Revision {
    /// Builds a revision and computes its digest.
    pub fn new(
        number: u32,
        spec: Arc<CompiledSpec>,
        dependencies: BTreeMap<ObjectId, Arc<Value>>,
    ) -> Self {
        let digest = compute_digest(&(&spec.digest, dependencies.values().collect::<Vec<_>>()));
        Self {
            number,
            digest,
            spec,
            dependencies,
        }
    }

    /// Serializes the revision in the stored format.
    pub fn encode(&self) -> std::io::Result<Vec<u8>> {
        let saved = SavedRevision {
            format: FORMAT_VERSION,
            number: self.number,
            content: self.spec.content.clone(),
            dependencies: self.dependencies.values().cloned().collect(),
        };
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&serde_json::to_vec(&saved)?)?;
        encoder.finish()
    }

    /// Parses `bytes` that [`Self::encode`] wrote in this or an earlier release, and validates that
    /// the revision is safe to run in `namespace`.
    pub fn decode(
        bytes: &[u8],
        namespace: &str,
        pipeline: &Arc<Pipeline>,
    ) -> Result<Self, RevisionDecodeError> {
        let json = BufReader::new(BoundedJsonReader::new(GzDecoder::new(bytes)));
        let saved: SavedRevision =
            serde_json::from_reader(json).map_err(|_| RevisionDecodeError::Malformed)?;
        if saved.format != FORMAT_VERSION {
            return Err(RevisionDecodeError::UnsupportedFormat(saved.format));
        }
        let spec =
            CompiledSpec::from_content(saved.content, namespace, ContentOrigin::Saved, pipeline)?;
        let dependencies = saved
            .dependencies
            .into_iter()
            .filter_map(|object| Some((ObjectId::from_manifest(&object).ok()?, object)))
            .collect();
        Ok(Self::new(saved.number, Arc::new(spec), dependencies))
    }
}

/// Returns the revision of `spec` with `dependencies`, which are the `requested_ids` that exist on
/// the hub.
///
/// A requested object that was deleted from the hub keeps its copy from the `current` target. The
/// revision number is that of `status`, incremented if the digest has changed.
pub fn compute_target_revision(
    spec: &Arc<CompiledSpec>,
    mut dependencies: BTreeMap<ObjectId, Arc<Value>>,
    requested_ids: &BTreeSet<ObjectId>,
    current: Option<&Arc<Revision>>,
    status: Option<&SelectiveDeploymentStatus>,
) -> Arc<Revision> {
    if let Some(current) = current {
        let missing_ids: BTreeSet<_> = requested_ids
            .iter()
            .filter(|id| !dependencies.contains_key(id))
            .cloned()
            .collect();
        for id in spec.expand_dependencies(&missing_ids, &current.dependencies) {
            if let Some(copy) = current.dependencies.get(&id) {
                dependencies.entry(id).or_insert_with(|| copy.clone());
            }
        }
        let has_same_dependencies = dependencies.len() == current.dependencies.len()
            && dependencies
                .values()
                .zip(current.dependencies.values())
                .all(|(new, old)| Arc::ptr_eq(new, old));
        if has_same_dependencies && Arc::ptr_eq(spec, &current.spec) {
            return current.clone();
        }
    }
    let mut revision = Revision::new(0, spec.clone(), dependencies);
    let is_new = status
        .and_then(|status| status.rollout.as_ref())
        .is_none_or(|rollout| rollout.digest != revision.digest);
    revision.number = status
        .map_or(0, |status| status.revision)
        .saturating_add(is_new.into());
    Arc::new(revision)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFESTS: &str = r#"[{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"}}]"#;

    /// Returns content in the exact serialization of format 1.
    fn build_content_json(selectors: &str, overrides: &str) -> String {
        [
            format!(r#"{{"manifests":{MANIFESTS},"existing":[],"dependencies":[],"#),
            format!(r#""restartOnChange":false,"selectors":[{selectors}],"exclude":[],"#),
            format!(r#""replicas":"PerCluster","overrides":[{overrides}],"images":[]}}"#),
        ]
        .concat()
    }

    fn decode_content(content: &str) -> Result<Revision, RevisionDecodeError> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        write!(
            encoder,
            r#"{{"format":1,"number":3,"content":{content},"dependencies":[]}}"#
        )
        .unwrap();
        Revision::decode(
            &encoder.finish().unwrap(),
            "shop",
            &Arc::new(Pipeline::standard()),
        )
    }

    #[test]
    fn saved_content_decodes_unchanged_when_new_spec_would_be_rejected() {
        let build_polygon_content = |rings| {
            build_content_json(
                &format!(r#"{{"polygon":{{"coordinates":[{rings}],"type":"Polygon"}}}}"#),
                "",
            )
        };
        let clusters = r#"{"matchExpressions":[{"key":"env","operator":"NotIn","values":[]}]}"#;
        for content in [
            build_content_json("{}", ""),
            build_content_json(r#"{"count":2,"spreadBy":"cities"}"#, ""),
            build_polygon_content("[[-100,0],[100,0],[100,10],[-100,10]]"),
            build_polygon_content("[[0,0],[4,4],[4,0],[0,2]]"),
            build_polygon_content("[[0,0],[1,0],[1,1]],[[5,5],[6,5],[6,6]]"),
            build_content_json(
                "",
                &format!(r#"{{"clusters":{clusters},"mergePatch":{{}}}}"#),
            ),
        ] {
            let spec = serde_json::from_str(&content).unwrap();
            assert!(CompiledSpec::from_test_json(spec).is_err(), "{content}");
            let revision =
                decode_content(&content).unwrap_or_else(|error| panic!("{content}: {error}"));
            // The revision label on members' objects is a digest of this text.
            assert_eq!(
                serde_json::to_string(&revision.spec.content).unwrap(),
                content
            );
        }
    }

    #[test]
    fn saved_revision_with_invalid_label_key_is_rejected() {
        // The canonical form of this key could equal that of another tenant's selector.
        let selector =
            r#"{"nodes":{"matchExpressions":[{"key":"pci=false","operator":"Exists"}]}}"#;
        let error = decode_content(&build_content_json(selector, "")).unwrap_err();
        assert!(error.to_string().contains("not a label key"), "{error}");
    }

    /// Returns the decoded size that [`BoundedJsonReader`] counts for `json`.
    fn measure_json(json: &str) -> io::Result<usize> {
        let mut reader = BoundedJsonReader::new(json.as_bytes());
        io::copy(&mut reader, &mut io::sink())?;
        Ok(reader.decoded_bytes)
    }

    #[test]
    fn escape_counts_as_one_decoded_byte() {
        assert_eq!(
            measure_json(r#""\u0001\"{""#).unwrap(),
            measure_json(r#""abc""#).unwrap()
        );
    }

    #[test]
    fn short_json_with_large_decoded_form_is_rejected() {
        let json = format!("[{}0]", r#"{"":0},"#.repeat(400_000));
        assert_eq!(
            measure_json(&json).unwrap_err().kind(),
            io::ErrorKind::OutOfMemory
        );
    }
}
