//! The generator, and what keeps its IDs apart.

#[path = "../common/mod.rs"]
mod common;
mod copies;
mod generator;
mod marks;
mod settings;
mod uuids;
mod workers;
