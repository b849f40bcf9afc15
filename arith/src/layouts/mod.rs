//! Layouts, and their text.

pub mod layout;
pub mod layout_text;
