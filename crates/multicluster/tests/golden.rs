//! Golden tests for a member's label keys and connection failure reasons.

use landfall_multicluster::{CLUSTER_LABEL, MEMBER_LABEL, NotReadyReason};

#[test]
fn member_reason_strings_are_stable() {
    assert_eq!(NotReadyReason::Unreachable.to_string(), "Unreachable");
    assert_eq!(
        NotReadyReason::UntrustedCertificate.to_string(),
        "UntrustedCertificate"
    );
    assert_eq!(NotReadyReason::Unauthorized.to_string(), "Unauthorized");
    assert_eq!(NotReadyReason::Forbidden.to_string(), "Forbidden");
    assert_eq!(
        NotReadyReason::ExecPluginFailed.to_string(),
        "ExecPluginFailed"
    );
    assert_eq!(
        NotReadyReason::InvalidKubeconfig.to_string(),
        "InvalidKubeconfig"
    );
    assert_eq!(
        NotReadyReason::UnsafeKubeconfig.to_string(),
        "UnsafeKubeconfig"
    );
    assert_eq!(NotReadyReason::Duplicate.to_string(), "Duplicate");
}

#[test]
fn member_label_keys_are_stable() {
    assert_eq!(MEMBER_LABEL, "landfall.dev/member");
    assert_eq!(CLUSTER_LABEL, "landfall.dev/cluster");
}
