//! The limits of the HTTP API. docs/http.md and `/openapi.json` document them.

use std::time::Duration;

/// The maximum size of a request body.
pub const MAX_BODY_BYTES: usize = landfall_api::yaml::MAX_BYTES;
/// The maximum size of the request line and headers together.
pub const MAX_HEADER_BYTES: usize = 64 << 10;
/// The maximum number of open connections. A further one replaces the least recently active.
pub const MAX_CONNECTIONS: usize = 1024;
/// Up to this many connections with a valid token are never replaced by a new connection. The rest
/// of [`MAX_CONNECTIONS`] stays available to probes, which have no token.
pub const MAX_PROTECTED_CONNECTIONS: usize = 768;
/// The kernel's send buffer for each connection. It counts against the container's memory limit,
/// and
/// would otherwise grow to several MiB.
pub const SEND_BUFFER_BYTES: u32 = 64 << 10;
/// How long a write may be blocked because the client is not reading.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout for a TLS handshake and for reading request headers. It also limits how long a
/// connection may be idle.
pub const HEADER_READ_TIMEOUT: Duration = Duration::from_secs(15);
/// The timeout from the end of the request headers to the start of the response.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long in-flight requests may run after shutdown starts.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// The default of the `limit` query parameter.
pub const DEFAULT_PAGE_SIZE: usize = 500;
/// The maximum of the `limit` query parameter.
pub const MAX_PAGE_SIZE: usize = 10_000;

/// The limit on concurrent plan and explain requests.
pub const CONCURRENT_COMPUTATIONS: ConcurrencyLimit = ConcurrencyLimit {
    per_user: 8,
    total: 32,
};
/// The maximum number of plans that run at once. The other admitted plans wait.
pub const MAX_RUNNING_PLANS: usize = 2;
/// The limit on open event streams.
pub const CONCURRENT_STREAMS: ConcurrencyLimit = ConcurrencyLimit {
    per_user: 16,
    total: 256,
};
/// The time after which the server ends an event stream.
pub const MAX_STREAM_DURATION: Duration = Duration::from_secs(30 * 60);
/// Changes within this window are deduplicated and sent as one batch.
pub const STREAM_BATCH_WINDOW: Duration = Duration::from_millis(250);

/// How long the result of a TokenReview or SubjectAccessReview is cached.
pub const REVIEW_CACHE_TTL: Duration = Duration::from_secs(10);
/// The maximum number of cached results for each kind of review.
pub const REVIEW_CACHE_CAPACITY: usize = 20_000;
/// The maximum number of in-flight requests for each kind of review.
pub const MAX_CONCURRENT_REVIEWS: usize = 16;
/// The timeout for a review, including the wait for a permit.
pub const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);

/// A concurrency limit for each user and for all users together.
#[derive(Clone, Copy, Debug)]
pub struct ConcurrencyLimit {
    pub per_user: usize,
    pub total: usize,
}
