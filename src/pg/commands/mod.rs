//! Hearing of the commands that a session gives, and giving some on its behalf.

pub mod access;
pub mod ddl;
pub mod event;
pub mod foreign_key;
pub mod handover;
pub mod schema;
pub mod signature;
pub mod trigger;
pub mod utility;
