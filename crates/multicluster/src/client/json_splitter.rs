//! Splits a JSON stream into objects as its bytes arrive, so that a whole list is never in memory.

use crate::Error;

/// Far above etcd's size limit for an object.
const MAX_OBJECT_BYTES: usize = 16 << 20;

/// Finds the objects in a list's `items`, or the events of a watch. It does not validate them,
/// since the caller decodes each one.
pub(super) struct JsonSplitter {
    /// The number of brackets that enclose each object to find.
    object_depth: usize,
    depth: usize,
    in_items: bool,
    in_string: bool,
    escaped: bool,
    /// The bytes of an object that began in an earlier chunk and is still incomplete.
    partial_object: Vec<u8>,
    /// The JSON of a list with its `items` emptied.
    pub envelope: Vec<u8>,
}

impl JsonSplitter {
    pub fn for_list() -> Self {
        Self {
            object_depth: 2,
            in_items: false,
            ..Self::for_watch()
        }
    }

    pub fn for_watch() -> Self {
        Self {
            object_depth: 0,
            depth: 0,
            in_items: true,
            in_string: false,
            escaped: false,
            partial_object: Vec::new(),
            envelope: Vec::new(),
        }
    }

    /// Calls `handle_object` for each object that ends in `chunk`.
    pub fn push_chunk(
        &mut self,
        chunk: &[u8],
        mut handle_object: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut start = 0;
        for (index, &byte) in chunk.iter().enumerate() {
            if !self.in_items {
                self.envelope.push(byte);
            }
            if self.in_string {
                self.in_string = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
                continue;
            }
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => {
                    if self.depth == self.object_depth {
                        start = index;
                    }
                    self.depth += 1;
                    // `items` is the only top-level array of a list.
                    self.in_items |= byte == b'[' && self.depth == self.object_depth;
                }
                b'}' | b']' => {
                    self.depth = self
                        .depth
                        .checked_sub(1)
                        .ok_or_else(|| Error::Decode("the body is not valid JSON".into()))?;
                    if self.in_items && self.depth < self.object_depth {
                        self.in_items = false;
                        self.envelope.push(byte);
                    } else if self.in_items
                        && self.depth == self.object_depth
                        && self.partial_object.is_empty()
                    {
                        handle_object(&chunk[start..=index])?;
                    } else if self.in_items && self.depth == self.object_depth {
                        self.partial_object.extend_from_slice(&chunk[..=index]);
                        handle_object(&std::mem::take(&mut self.partial_object))?;
                    }
                }
                _ => {}
            }
        }
        if self.in_items && self.depth > self.object_depth {
            self.partial_object.extend_from_slice(&chunk[start..]);
        }
        if self.partial_object.len().max(self.envelope.len()) > MAX_OBJECT_BYTES {
            return Err(Error::Decode("an object is larger than 16 MiB".into()));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ITEMS: [&str; 3] = [
        r#"{"a":"}]\"\\","b":[{},[]]}"#,
        "{}",
        r#"{"items":[{"é":"\\\"{"}]}"#,
    ];

    fn split_in_chunks(
        mut splitter: JsonSplitter,
        text: &str,
        chunk_size: usize,
    ) -> (Vec<String>, String) {
        let mut items = Vec::new();
        for chunk in text.as_bytes().chunks(chunk_size) {
            let collect_item = |item: &[u8]| {
                items.push(String::from_utf8(item.to_vec()).unwrap());
                Ok(())
            };
            splitter.push_chunk(chunk, collect_item).unwrap();
        }
        (items, String::from_utf8(splitter.envelope).unwrap())
    }

    #[test]
    fn finds_the_same_objects_for_every_chunk_size() {
        let list = format!(
            r#"{{"kind":"[","items":[{}],"metadata":{{"x":[{{}}]}}}}"#,
            ITEMS.join(" ,\n")
        );
        for chunk_size in 1..=list.len() {
            let (items, envelope) = split_in_chunks(JsonSplitter::for_list(), &list, chunk_size);
            assert_eq!(items, ITEMS);
            assert_eq!(envelope, r#"{"kind":"[","items":[],"metadata":{"x":[{}]}}"#);
            assert_eq!(
                split_in_chunks(JsonSplitter::for_watch(), &ITEMS.join("\n"), chunk_size).0,
                ITEMS
            );
        }
    }

    #[test]
    fn rejects_an_object_over_the_size_limit() {
        let mut splitter = JsonSplitter::for_watch();
        splitter.push_chunk(b"{\"", |_| Ok(())).unwrap();
        assert!(
            splitter
                .push_chunk(&vec![b'x'; MAX_OBJECT_BYTES], |_| Ok(()))
                .is_err()
        );
    }
}
