//! IDs as text: codes, serial numbers, and whatever people paste.

pub mod codec;
mod embedded;
pub mod guess;
pub mod inspection;
pub mod pasted;
pub mod serial;
mod ulid;
