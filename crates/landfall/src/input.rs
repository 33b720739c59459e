//! Reads the files given with `-f`.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result};
use landfall_api::yaml::{MAX_BYTES, read_documents};
use serde_json::Value;

/// Reads the documents of each file in `paths`, where `-` is standard input. A top-level array, as
/// `jq` prints, is flattened.
pub fn read_input_documents(paths: &[impl AsRef<Path>]) -> Result<Vec<Value>> {
    let mut documents = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let name = if is_stdin(path) {
            "standard input".into()
        } else {
            path.display().to_string()
        };
        for document in read_input_file(path).with_context(|| format!("cannot read {name}"))? {
            match document {
                Value::Array(items) => documents.extend(items),
                document => documents.push(document),
            }
        }
    }
    Ok(documents)
}

fn read_input_file(path: &Path) -> Result<Vec<Value>> {
    let source: Box<dyn Read> = if is_stdin(path) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    // One byte more than the limit is enough to reject the input, even if the stream is unbounded.
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(read_documents(&bytes)?)
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}
