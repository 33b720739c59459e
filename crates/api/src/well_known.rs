//! The labels, annotations and finalizer that Landfall reads or writes. They are a stored format,
//! so their values never change.

/// The field manager of everything Landfall applies.
pub const FIELD_MANAGER: &str = "landfall";
/// Blocks the deletion of a hub object until reachable members are cleaned up, and a pending
/// removal is recorded for each other member.
pub const FINALIZER: &str = "landfall.dev/cleanup";

/// Label on a member object that a SelectiveDeployment created or constrains: the fleet id.
pub const FLEET: &str = "landfall.dev/fleet";
/// Label on a member's RBAC object that a FleetRoleBinding created: the fleet id.
pub const ACCESS_FLEET: &str = "landfall.dev/access-fleet";
/// Annotation: the owner's name on the hub, which may be too long for a label.
pub const OWNER: &str = "landfall.dev/owner";
/// Label: the owner's UID.
pub const OWNER_UID: &str = "landfall.dev/owner-uid";
/// Label: the owner's generation when the object was written.
pub const GENERATION: &str = "landfall.dev/generation";
/// Label: the digest of the revision that the object belongs to. Also on a saved revision's Secret.
pub const REVISION: &str = "landfall.dev/revision";
/// Label: the digest of the object as rendered.
pub const HASH: &str = "landfall.dev/hash";
/// Label: `dependency`, or `steered` for a workload in `spec.existing`. Absent on an object from
/// `spec.manifests`.
pub const ROLE: &str = "landfall.dev/role";
/// Annotation: the dependencies that the object's owner uses, as `Kind/name`, comma-separated.
pub const NEEDS: &str = "landfall.dev/needs";
/// An annotation on a placed object: the JSON of the member's labels and annotations that overrides
/// rendered it with.
pub const VALUES: &str = "landfall.dev/values";
/// Label on objects that were orphaned by `deletionPolicy: Orphan`.
pub const ORPHANED: &str = "landfall.dev/orphaned";
/// Annotation on a workload in `spec.existing`: its replica count before `PerNode` multiplied it.
pub const WRITTEN_REPLICAS: &str = "landfall.dev/written-replicas";
/// Annotation on a pod template under `restartOnChange`: the digest of its dependencies.
pub const DEPENDENCIES: &str = "landfall.dev/dependencies";
/// Annotation on a workload: the digest of the data that its first pods read at startup.
pub const INITIAL_DATA_DIGEST: &str = "landfall.dev/initial-data-digest";
/// Annotation on a pod template: the digest of the data that its pods read at startup, while it
/// differs from [`INITIAL_DATA_DIGEST`].
pub const DATA_DIGEST: &str = "landfall.dev/data-digest";
/// Annotation on a workload in `spec.existing` whose `managedFields` do not record Landfall's
/// patch: its own UID, which no copy of it has.
pub const OBJECT_UID: &str = "landfall.dev/object-uid";
/// Helm's annotation. An object whose value is `keep` is orphaned instead of deleted.
pub const RESOURCE_POLICY: &str = "helm.sh/resource-policy";
/// Prefix of the node labels that pod templates select. Their value is the fleet id.
pub const SELECT_PREFIX: &str = "select.landfall.dev/";
/// Label on a member's namespace that tenants of the same name may use.
pub const TENANT: &str = "landfall.dev/tenant";

/// The value of `landfall.dev/member` during a purge: the member is unregistered, but its
/// credentials are kept.
pub const LEAVING: &str = "leaving";
/// On the Secret of a leaving member: the `status.kinds` of its deleted MemberCluster, for a
/// retried purge.
pub const LEAVING_KINDS: &str = "landfall.dev/leaving-kinds";
/// Like [`LEAVING_KINDS`], for `status.fleetId`.
pub const LEAVING_FLEET: &str = "landfall.dev/leaving-fleet";
/// Like [`LEAVING_KINDS`], for `status.identity`.
pub const LEAVING_IDENTITY: &str = "landfall.dev/leaving-identity";
/// Label on a member's Secret: only tenants with a FleetRoleBinding may deploy to the member.
pub const RESTRICTED: &str = "landfall.dev/restricted";
/// Annotation on a member's Secret: the member keeps its current revisions.
pub const HOLD: &str = "landfall.dev/hold";
/// Annotation on a member's Secret: all workloads are moved off the member.
pub const DRAIN: &str = "landfall.dev/drain";
/// Annotation on a Job that Landfall suspended, to distinguish it from a Job that a user suspended.
pub const SUSPENDED: &str = "landfall.dev/suspended";

/// Annotation on a SelectiveDeployment: pauses the rollout whose `status.rollout.digest` it names.
pub const PAUSE: &str = "landfall.dev/pause";
/// Annotation on a SelectiveDeployment: rolls back the rollout whose `status.rollout.digest` it
/// names.
pub const UNDO: &str = "landfall.dev/undo";
/// Annotation on a SelectiveDeployment: each new value clears the rollout's failures and restarts
/// their progress deadlines.
pub const RESUME: &str = "landfall.dev/resume";
/// Annotation on an object of a restored hub: the comma-separated entries of
/// `status.aheadRevisions` that may be overwritten. Listing them prevents a backup that contains
/// this annotation from overwriting later revisions.
pub const OVERWRITE: &str = "landfall.dev/overwrite";
/// An annotation on a SelectiveDeployment: the `status.removals.approvalToken` of the blocked
/// removals to admit.
pub const APPROVE_REMOVALS: &str = "landfall.dev/approve-removals";
/// The type of the Secrets that store completed revisions.
pub const REVISION_SECRET_TYPE: &str = "landfall.dev/revision";
