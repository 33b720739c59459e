//! The write requests that an API server recorded in its audit log.

use std::{fmt, fs};

use jiff::Timestamp;
use serde_json::Value;

use crate::{Cluster, as_str};

/// The namespace and name of the object that
/// [`Fleet::wait_for_barrier`](crate::Fleet::wait_for_barrier) propagates.
pub(crate) const BARRIER_NAME: &str = "lab-barrier";

/// One write request, whether or not it succeeded.
#[derive(Clone, PartialEq)]
pub struct AuditedWrite {
    pub cluster: String,
    pub received_at: Timestamp,
    pub user: String,
    /// `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The plural resource name, with any subresource: `deployments`, `pods/eviction`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    /// The HTTP status of the response.
    pub code: u64,
    pub dry_run: bool,
    /// The request body.
    pub body: Value,
}

/// Reads the time from the audit event `line` without decoding it. The field follows the request
/// body, so it is searched from the end.
fn parse_receipt_time(line: &str) -> Timestamp {
    line.rsplit_once(r#""requestReceivedTimestamp":""#)
        .and_then(|(_, rest)| rest.split_once('"')?.0.parse().ok())
        .expect("an audit timestamp")
}

impl AuditedWrite {
    fn parse(cluster: &str, line: &str) -> Self {
        let mut event: Value = serde_json::from_str(line).expect("an audit event");
        let get_field = |pointer| {
            event
                .pointer(pointer)
                .map(as_str)
                .unwrap_or_default()
                .to_owned()
        };
        let resource = format!(
            "{}/{}",
            get_field("/objectRef/resource"),
            get_field("/objectRef/subresource")
        );
        Self {
            cluster: cluster.to_owned(),
            received_at: parse_receipt_time(line),
            user: get_field("/user/username"),
            verb: get_field("/verb"),
            resource: resource.trim_end_matches('/').to_owned(),
            namespace: get_field("/objectRef/namespace"),
            name: get_field("/objectRef/name"),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
            dry_run: get_field("/requestURI").contains("dryRun="),
            body: event["requestObject"].take(),
        }
    }

    /// Returns whether the write may have been committed. An API server records a 5xx status for a
    /// request that its client cancelled, even if the write took effect.
    pub fn may_be_committed(&self) -> bool {
        !(300..500).contains(&self.code)
    }

    /// Returns whether this is a deletion or an eviction.
    pub fn is_removal(&self) -> bool {
        self.verb.starts_with("delete") || self.resource == "pods/eviction"
    }
}

impl fmt::Debug for AuditedWrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            cluster,
            received_at,
            verb,
            resource,
            namespace,
            name,
            code,
            ..
        } = self;
        write!(
            f,
            "{received_at} {cluster}: {verb} {resource} {namespace}/{name} ({code})"
        )
    }
}

impl Cluster {
    /// Reads every write except those of Kubernetes' own components, oldest first.
    pub fn read_audit_log(&self) -> Vec<AuditedWrite> {
        self.read_audit_log_since(Timestamp::MIN)
    }

    /// Decodes only the writes that were received at or after `since`, because a long run's log is
    /// large.
    fn read_audit_log_since(&self, since: Timestamp) -> Vec<AuditedWrite> {
        assert!(
            !self.environment.uses_default_settings,
            "a fleet started with FleetBuilder::with_default_settings has no audit log"
        );
        let log = fs::read(
            self.environment
                .file_path(&format!("{}.audit", self.name())),
        )
        .expect("read the audit log");
        let log = String::from_utf8_lossy(&log);
        let complete_lines = log
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n') && parse_receipt_time(line) >= since);
        complete_lines
            .map(|line| AuditedWrite::parse(self.name(), line))
            .collect()
    }

    /// Lists Landfall's writes, which are those of any user whose name contains `landfall`. It
    /// omits Leases, reviews, dry runs and the writes of
    /// [`Fleet::wait_for_barrier`](crate::Fleet::wait_for_barrier).
    pub fn list_writes(&self) -> Vec<AuditedWrite> {
        self.list_writes_since(Timestamp::MIN)
    }

    /// Lists Landfall's writes that the API server received at or after `since`.
    pub fn list_writes_since(&self, since: Timestamp) -> Vec<AuditedWrite> {
        let mut writes = self.read_audit_log_since(since);
        writes.retain(|write| {
            let is_read_only = write.dry_run || write.resource.ends_with("reviews");
            let is_barrier = write.namespace == BARRIER_NAME || write.name == BARRIER_NAME;
            write.user.contains("landfall")
                && write.resource != "leases"
                && !is_read_only
                && !is_barrier
        });
        writes
    }
}
