//! From an ID or a key to a shard or a node.

pub mod gene;
pub mod ring;
