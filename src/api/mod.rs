//! The functions that SQL calls, a file for each family. They are declared and
//! described in sql/parts/, in the file of the same name.

mod assigning;
mod calendar;
mod check;
mod claims;
mod counters;
mod decoding;
mod generating;
mod horizon;
mod ketama;
mod moving;
mod partition_access;
mod partitioning;
mod pasted;
mod routing;
mod status;
mod text;
mod time_routing;
mod uuids;
