//! Tests of the scheduler's public API.

mod failover;
mod fixture;
mod generator;
mod linear_scan;
mod properties;
mod records;
mod replica_division;
mod requeue_index;
mod scheduling;
mod selection;
mod work_limit;
