//! End-to-end tests of the `landfall` binary against real API servers. `scripts/test` downloads the
//! servers and runs the tests.
//!
//! Each test can run alone. A `#[tokio::test]` starts its own fleet, if it needs one. Tests that
//! use a [`support::shared_fleet::SharedFleet`] share one while they run concurrently.

mod access;
mod applying;
mod basics;
mod budgets;
mod cli;
mod faults;
mod http;
mod install;
mod lab;
mod library;
mod registration;
mod removals;
mod rollouts;
mod scheduling;
mod support;
mod tenants;
mod tunnel;
mod upgrade;
