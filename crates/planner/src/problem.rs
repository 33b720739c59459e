//! Errors that are reported to the user in a SelectiveDeployment's status.

use std::fmt;

use landfall_api::{deployment::PlacementStatus, report::PlanCause};
use strum::{Display, EnumString, IntoStaticStr};

/// Messages quote members and users, and one status can contain many messages.
const MAX_MESSAGE_BYTES: usize = 600;

/// The `reason` of a failed condition or placement. The strings are part of the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr)]
pub enum ProblemReason {
    /// The spec fails validation.
    #[strum(serialize = "InvalidSpec")]
    InvalidSpec,
    /// The tenant is not authorized to place the manifests.
    #[strum(serialize = "Forbidden")]
    Forbidden,
    /// The member has objects that this hub has no record of.
    #[strum(serialize = "HubBehind")]
    HubBehind,
    /// The member is no longer selected, and its removal is over the removal limit.
    #[strum(serialize = "RemovalBlocked")]
    RemovalBlocked,
    /// An override references a label or annotation that the member lacks.
    #[strum(serialize = "MissingValue")]
    MissingValue,
    /// A pipeline hook returned an error.
    #[strum(serialize = "HookFailed")]
    HookFailed,
    /// The member's API server does not serve a manifest's kind.
    #[strum(serialize = "KindNotServed")]
    KindNotServed,
    /// The member's API server rejected a request.
    #[strum(serialize = "ApplyFailed")]
    ApplyFailed,
    /// Another owner or controller manages the object.
    #[strum(serialize = "Conflict")]
    Conflict,
    /// A Job has the `Failed` condition.
    #[strum(serialize = "JobFailed")]
    JobFailed,
    /// A write got HTTP 429 or 5xx, or timed out, and is being retried.
    #[strum(serialize = "ApplyRetrying")]
    ApplyRetrying,
    /// The member did not finish updating within `progressDeadline`.
    #[strum(serialize = "ProgressDeadlineExceeded")]
    ProgressDeadlineExceeded,
    /// A pod runs outside the node selection and cannot be moved.
    #[strum(serialize = "OutsideSelection")]
    OutsideSelection,
}

/// A reason, with a message that names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub reason: ProblemReason,
    pub message: String,
}

impl ProblemReason {
    /// The reasons that prevent a rollout from starting until a user intervenes.
    pub const REJECTIONS: [Self; 4] = [
        Self::InvalidSpec,
        Self::Forbidden,
        Self::HubBehind,
        Self::RemovalBlocked,
    ];

    /// Parses the reason of a stored placement. Returns `None` if it is not a problem's reason.
    pub fn from_placement(placement: &PlacementStatus) -> Option<Self> {
        placement.reason.as_deref()?.parse().ok()
    }

    /// Returns whether the wire string `reason` is one of `candidates`.
    pub fn is_one_of(reason: &str, candidates: &[Self]) -> bool {
        reason
            .parse()
            .is_ok_and(|reason| candidates.contains(&reason))
    }

    /// The rank by severity, where 0 is the most severe. A member reports only its most severe
    /// problem.
    pub fn severity_rank(self) -> u8 {
        match self {
            Self::InvalidSpec => 0,
            Self::Forbidden => 1,
            Self::HubBehind => 2,
            Self::MissingValue => 3,
            Self::HookFailed => 4,
            Self::KindNotServed => 5,
            Self::ApplyFailed => 6,
            Self::Conflict => 7,
            Self::JobFailed => 8,
            Self::ApplyRetrying => 9,
            Self::ProgressDeadlineExceeded => 10,
            Self::OutsideSelection => 11,
            Self::RemovalBlocked => 12,
        }
    }

    /// Builds a [`Problem`] with this reason. `message` is truncated to 600 bytes.
    pub fn with_message(self, message: impl fmt::Display) -> Problem {
        let mut message = message.to_string();
        if message.len() > MAX_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
            message.push('…');
        }
        Problem {
            reason: self,
            message,
        }
    }
}

impl From<&Problem> for PlanCause {
    fn from(problem: &Problem) -> Self {
        Self::new(problem.reason, &problem.message)
    }
}

/// Builds an `InvalidSpec` problem with the message `spec.{field}: {cause}`.
pub fn build_invalid_spec_problem(field: impl fmt::Display, cause: impl fmt::Display) -> Problem {
    ProblemReason::InvalidSpec.with_message(format_args!("spec.{field}: {cause}"))
}

/// Lists the first few of `names`, and the number of the others.
pub(crate) fn format_member_names(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    const MAX_LISTED_NAMES: usize = 5;
    let mut names = names.into_iter();
    let listed: Vec<_> = names
        .by_ref()
        .take(MAX_LISTED_NAMES)
        .map(|name| name.as_ref().to_owned())
        .collect();
    match names.count() {
        0 => listed.join(", "),
        other_count => format!("{} and {other_count} more", listed.join(", ")),
    }
}
