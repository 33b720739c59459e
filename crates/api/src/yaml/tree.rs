//! Builds JSON values from YAML parser events, and enforces the size limits.
//!
//! `serde_saphyr::Options` (version 3) cannot replace this module, because its deserializer differs
//! from kubectl in ways that no option changes:
//!
//! - Keys keep their spelling: `{0x10: a, y: b}` has the keys `0x10` and `y`, not `16` and `true`.
//! - An explicit key always overrides a merged one, whereas kubectl applies `<<` in order.
//! - `1e999` is a non-finite float, whereas kubectl reads a string.
//! - One duplicate-key policy covers the whole document. Here the last duplicate wins, except that
//!   a repeated top-level `kind` or `apiVersion` is an error.

use std::collections::HashMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError};

use super::{
    error::ReadError,
    limits::{MAX_BYTES, MAX_DEPTH, MAX_VALUES},
    scalar,
};

/// Accumulates the documents of one input.
#[derive(Default)]
pub(crate) struct TreeBuilder {
    documents: Vec<Value>,
    /// The open collections, outermost first, each with its anchor id (0 for none).
    open_collections: Vec<(Collection, usize)>,
    anchors: HashMap<usize, Value>,
    value_count: usize,
    byte_count: usize,
}

enum Collection {
    List(Vec<Value>),
    /// The entries, and the key whose value has not been parsed yet.
    Map(Map<String, Value>, Option<Key>),
}

enum Key {
    Name(String),
    Merge,
}

impl TreeBuilder {
    pub fn parse_stream(&mut self, text: &str) -> Result<(), ReadError> {
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|error| convert_scan_error(&error))?;
            self.handle_event(event, &span.start)?;
        }
        Ok(())
    }

    pub fn into_documents(self) -> Vec<Value> {
        self.documents
    }

    fn handle_event(&mut self, event: Event, marker: &Marker) -> Result<(), ReadError> {
        let (value, anchor) = match event {
            Event::SequenceStart {
                anchor_id: anchor, ..
            } => {
                return self.open_collection(Collection::List(Vec::new()), anchor, marker);
            }
            Event::MappingStart {
                anchor_id: anchor, ..
            } => {
                return self.open_collection(Collection::Map(Map::new(), None), anchor, marker);
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                match self.open_collections.pop() {
                    Some((Collection::List(items), anchor)) => (Value::Array(items), anchor),
                    Some((Collection::Map(entries, _), anchor)) => (Value::Object(entries), anchor),
                    None => return Ok(()),
                }
            }
            Event::Scalar {
                value: text,
                style,
                anchor_id: anchor,
                tag,
                ..
            } => {
                self.count_value(text.len(), marker)?;
                if let Some((Collection::Map(_, key @ None), _)) = self.open_collections.last_mut()
                    && matches!(style, ScalarStyle::Plain { .. })
                    && text == "<<"
                {
                    *key = Some(Key::Merge);
                    return Ok(());
                }
                (
                    scalar::resolve_scalar(&text, style, tag.as_deref())
                        .map_err(|problem| build_malformed_error(marker, problem))?,
                    anchor,
                )
            }
            Event::Alias {
                anchor_id: anchor, ..
            } => {
                let value = self.anchors.get(&anchor).cloned();
                let value = value.ok_or_else(|| {
                    build_malformed_error(marker, "an alias is used inside its own anchor")
                })?;
                self.count_copied_value(&value, self.open_collections.len(), marker)?;
                (value, 0)
            }
            _ => return Ok(()),
        };
        if anchor != 0 {
            self.count_copied_value(&value, 0, marker)?;
            self.anchors.insert(anchor, value.clone());
        }
        self.attach_value(value)
            .map_err(|problem| build_malformed_error(marker, problem))
    }

    fn open_collection(
        &mut self,
        collection: Collection,
        anchor: usize,
        marker: &Marker,
    ) -> Result<(), ReadError> {
        if self.open_collections.len() == MAX_DEPTH {
            return Err(ReadError::TooDeep {
                line: marker.line(),
            });
        }
        self.open_collections.push((collection, anchor));
        self.count_value(0, marker)
    }

    fn attach_value(&mut self, value: Value) -> Result<(), String> {
        let is_top_level = self.open_collections.len() == 1;
        match self.open_collections.last_mut() {
            None if value.is_null() => {}
            None => self.documents.push(value),
            Some((Collection::List(items), _)) => items.push(value),
            Some((Collection::Map(entries, pending), _)) => match pending.take() {
                Some(Key::Name(name)) => drop(entries.insert(name, value)),
                Some(Key::Merge) => apply_merge_key(entries, value)?,
                None => {
                    let name = convert_key(value)?;
                    // Helm charts repeat labels, so the last duplicate wins. But a repeated `kind`
                    // would silently drop a manifest.
                    if is_top_level
                        && matches!(&*name, "apiVersion" | "kind")
                        && entries.contains_key(&name)
                    {
                        return Err(format!(
                            "`{name}` appears twice; put a line of `---` between manifests"
                        ));
                    }
                    *pending = Some(Key::Name(name));
                }
            },
        }
        Ok(())
    }

    fn count_value(&mut self, bytes: usize, marker: &Marker) -> Result<(), ReadError> {
        self.value_count += 1;
        self.byte_count += bytes;
        if self.value_count > MAX_VALUES || self.byte_count > MAX_BYTES {
            return Err(ReadError::ExpansionTooLarge {
                line: marker.line(),
            });
        }
        Ok(())
    }

    fn count_copied_value(
        &mut self,
        value: &Value,
        depth: usize,
        marker: &Marker,
    ) -> Result<(), ReadError> {
        self.count_value(value.as_str().map_or(0, str::len), marker)?;
        match value {
            Value::Array(_) | Value::Object(_) if depth == MAX_DEPTH => Err(ReadError::TooDeep {
                line: marker.line(),
            }),
            Value::Array(items) => {
                for item in items {
                    self.count_copied_value(item, depth + 1, marker)?;
                }
                Ok(())
            }
            Value::Object(entries) => {
                for (key, item) in entries {
                    self.count_value(key.len(), marker)?;
                    self.count_copied_value(item, depth + 1, marker)?;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

fn convert_key(key: Value) -> Result<String, &'static str> {
    match key {
        Value::String(name) => Ok(name),
        Value::Bool(_) | Value::Number(_) => Ok(key.to_string()),
        Value::Null => Err("a key is empty or null; quote it"),
        _ => Err("a key is a list or a map; if this is `{{ … }}`, render the template first"),
    }
}

/// Applies `<<` as kubectl does: it overrides earlier keys, and the first of several merged maps
/// wins.
fn apply_merge_key(entries: &mut Map<String, Value>, merged: Value) -> Result<(), &'static str> {
    let sources = match merged {
        Value::Array(sources) => sources,
        source => vec![source],
    };
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else {
            return Err("`<<` takes a map or a list of maps");
        };
        entries.extend(source);
    }
    Ok(())
}

fn build_malformed_error(marker: &Marker, problem: impl Into<String>) -> ReadError {
    ReadError::Malformed {
        line: marker.line(),
        column: marker.col() + 1,
        problem: problem.into(),
    }
}

fn convert_scan_error(error: &ScanError) -> ReadError {
    match error.kind() {
        ErrorKind::RecursionLimitExceeded => ReadError::TooDeep {
            line: error.marker().line(),
        },
        _ => build_malformed_error(
            error.marker(),
            format!("not valid YAML or JSON: {}", error.info()),
        ),
    }
}
