//! The SQL functions of genes and shards.

mod assigning;
mod ketama;
mod partition_access;
mod partitioning;
mod routing;
