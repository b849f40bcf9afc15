//! The SQL functions that make IDs and UUIDs, take them apart, and report on the generator.

pub mod decoding;
mod generating;
mod status;
mod uuids;
