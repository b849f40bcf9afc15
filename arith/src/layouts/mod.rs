//! Layouts, and their text.

mod layout;
pub mod layout_text;

pub use layout::{Field, Layout, Parts, TWITTER_EPOCH_MS};
