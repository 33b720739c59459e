//! Formats an error together with its sources.

use std::{error::Error, iter};

/// Returns the messages of `error` and of each of its sources, separated by `: `.
pub fn format_error_chain(error: &(dyn Error + 'static)) -> String {
    let chain = iter::successors(Some(error), |&error| error.source());
    chain
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}
