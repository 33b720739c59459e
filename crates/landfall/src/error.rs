//! The error that selects exit code 3, and the one-line format in which errors are reported.

/// The command ran correctly, but the condition that it checks or waits for does not hold.
///
/// The process exits with code 3, so that scripts can distinguish this from a failure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConditionNotMet(pub String);

/// Formats `error` and its sources on one line, omitting a source that an outer message already
/// contains.
pub fn format_error_chain(error: &anyhow::Error) -> String {
    let mut line = String::new();
    for source in error.chain() {
        // The Display of an API error dumps the whole Status, and its sources repeat it.
        let api_message = match source.downcast_ref::<kube::Error>() {
            Some(kube::Error::Api(status)) => Some(&status.message),
            _ => None,
        };
        let message = api_message.cloned().unwrap_or_else(|| source.to_string());
        if !line.contains(&message) {
            if !line.is_empty() {
                line += ": ";
            }
            line += &message;
        }
        if api_message.is_some() {
            break;
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_chain_omits_duplicate_sources() {
        let error = anyhow::anyhow!("refused")
            .context("connect: refused")
            .context("cannot reach the hub");
        assert_eq!(
            format_error_chain(&error),
            "cannot reach the hub: connect: refused"
        );
    }
}
