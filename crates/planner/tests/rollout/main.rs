//! Tests of the rollout policy.

mod rollout_properties;
mod rollouts;
