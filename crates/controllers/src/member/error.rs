//! The errors of a member's controllers, and the classification of API errors.

use std::{fmt, time::Duration};

use landfall_multicluster::{ApiKind, Error};
use landfall_planner::{Problem, ProblemReason, diff::RetryPolicy};
use smol_str::SmolStr;

/// Why the reconcile of an assignment failed and must be retried.
#[derive(Debug, thiserror::Error)]
pub enum AssignmentError {
    #[error("cannot watch {0}: {1}")]
    WatchKind(ApiKind, Error),
    #[error("waiting for the MemberCluster status to record the kind {0}")]
    KindNotRecorded(ApiKind),
    #[error("waiting for the hub's watch to deliver the tenant's namespace")]
    HubNamespaceUnknown,
    #[error("cannot create the tenant's namespace: {0}")]
    CreateNamespace(Error),
    #[error("cannot set the Pod Security level of the tenant's namespace: {0}")]
    SetSecurityLevel(Error),
    /// `message` never quotes the data of a Secret.
    #[error("cannot write {target}: {message}")]
    Write { target: SmolStr, message: String },
    #[error("the assignment did not converge after {0} passes")]
    NotConverged(usize),
}

/// Why the reconcile of a node failed and must be retried.
#[derive(Debug, thiserror::Error)]
pub enum NodeLabelError {
    #[error("cannot patch the node's labels: {0}")]
    Patch(Error),
}

impl NodeLabelError {
    /// The delay before a retry that the member requested.
    pub fn retry_after(&self) -> Option<Duration> {
        let Self::Patch(error) = self;
        error.retry_after()
    }
}

/// Whether `error` shows that this process has no usable connection to the member. The member's
/// health reports that, so the status of an assignment does not.
pub fn is_disconnected(error: &Error) -> bool {
    matches!(
        error,
        Error::Unreachable(_) | Error::Fenced | Error::Removed
    ) || error.code() == Some(401)
}

/// Whether the `error` of a read is caused by the connection or by load, and not by the request. A
/// conversion webhook's HTTP 500 is caused by the request, and is reported in status.
pub fn is_connection_error(error: &Error) -> bool {
    error.is_transient() && error.code().is_none_or(|code| code < 500 || code == 504)
}

/// Returns the problem to report for `error`, which `detail` describes, and how to retry the write.
pub fn build_write_failure(error: &Error, detail: fmt::Arguments<'_>) -> (Problem, RetryPolicy) {
    if error.code().is_none() && *error != Error::Timeout {
        return (
            ProblemReason::ApplyFailed.with_message(detail),
            RetryPolicy::Exponential,
        );
    }
    let (reason, policy) = RetryPolicy::classify_failure(error.code(), error.retry_after());
    if reason != ProblemReason::ApplyRetrying {
        return (reason.with_message(detail), policy);
    }
    let cause = error
        .code()
        .map_or_else(|| "a timeout".to_owned(), |code| format!("HTTP {code}"));
    let problem = reason.with_message(format_args!(
        "retrying after {cause}; if this persists, check the load and the admission webhooks of \
         the member's API server: {detail}"
    ));
    (problem, policy)
}
