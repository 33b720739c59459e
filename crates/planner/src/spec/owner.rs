//! The identity of a SelectiveDeployment, as recorded on the objects that it owns.

use jiff::Timestamp;
use landfall_primitives::ObjectKey;
use smol_str::SmolStr;

/// One generation of one SelectiveDeployment in one fleet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub key: ObjectKey,
    pub uid: SmolStr,
    pub generation: i64,
    /// When two deployments claim one object, the older deployment gets it.
    pub creation_timestamp: Timestamp,
    /// The value of `--fleet-id`.
    pub fleet_id: SmolStr,
}
