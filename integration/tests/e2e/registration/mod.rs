//! Registering and unregistering members.

mod agent;
mod fleet_id;
mod join;
mod secret_formats;
