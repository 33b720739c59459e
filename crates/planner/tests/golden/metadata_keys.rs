//! The labels, annotations, finalizer and field manager that Landfall stores on objects.

use landfall_api::{access, well_known};
use landfall_planner::observed::ObjectRole;

#[test]
fn metadata_keys_are_stable() {
    assert_eq!(well_known::FIELD_MANAGER, "landfall");
    assert_eq!(well_known::FINALIZER, "landfall.dev/cleanup");
    assert_eq!(well_known::FLEET, "landfall.dev/fleet");
    assert_eq!(well_known::ACCESS_FLEET, "landfall.dev/access-fleet");
    assert_eq!(well_known::OWNER, "landfall.dev/owner");
    assert_eq!(well_known::OWNER_UID, "landfall.dev/owner-uid");
    assert_eq!(well_known::GENERATION, "landfall.dev/generation");
    assert_eq!(well_known::REVISION, "landfall.dev/revision");
    assert_eq!(well_known::HASH, "landfall.dev/hash");
    assert_eq!(well_known::ROLE, "landfall.dev/role");
    assert_eq!(well_known::NEEDS, "landfall.dev/needs");
    assert_eq!(well_known::ORPHANED, "landfall.dev/orphaned");
    assert_eq!(
        well_known::WRITTEN_REPLICAS,
        "landfall.dev/written-replicas"
    );
    assert_eq!(well_known::DEPENDENCIES, "landfall.dev/dependencies");
    assert_eq!(well_known::SELECT_PREFIX, "select.landfall.dev/");
    assert_eq!(well_known::TENANT, "landfall.dev/tenant");
    assert_eq!(well_known::LEAVING, "leaving");
    assert_eq!(well_known::LEAVING_KINDS, "landfall.dev/leaving-kinds");
    assert_eq!(well_known::LEAVING_FLEET, "landfall.dev/leaving-fleet");
    assert_eq!(
        well_known::LEAVING_IDENTITY,
        "landfall.dev/leaving-identity"
    );
    assert_eq!(well_known::RESTRICTED, "landfall.dev/restricted");
    assert_eq!(well_known::HOLD, "landfall.dev/hold");
    assert_eq!(well_known::DRAIN, "landfall.dev/drain");
    assert_eq!(well_known::SUSPENDED, "landfall.dev/suspended");
    assert_eq!(well_known::PAUSE, "landfall.dev/pause");
    assert_eq!(well_known::UNDO, "landfall.dev/undo");
    assert_eq!(well_known::RESUME, "landfall.dev/resume");
    assert_eq!(well_known::OVERWRITE, "landfall.dev/overwrite");
    assert_eq!(well_known::REVISION_SECRET_TYPE, "landfall.dev/revision");
}

#[test]
fn binding_annotation_keys_are_stable() {
    assert_eq!(access::FIRST_SEEN_ANNOTATION, "landfall.dev/first-seen");
    assert_eq!(access::RESUMED_ANNOTATION, "landfall.dev/resumed");
}

#[test]
fn scheduler_node_label_prefix_is_stable() {
    assert_eq!(
        landfall_scheduler::SELECTION_LABEL_PREFIX,
        "select.landfall.dev/"
    );
}

#[test]
fn role_label_values_are_stable() {
    assert_eq!(ObjectRole::Manifest.as_label_value(), None);
    assert_eq!(ObjectRole::Dependency.as_label_value(), Some("dependency"));
    assert_eq!(ObjectRole::Existing.as_label_value(), Some("steered"));
}
