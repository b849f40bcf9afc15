//! Letting a column change from plain IDs to gene IDs, or back.
//!
//! Each kind has an order of its own, and either may lead the clock. So a new ID of one kind
//! could equal an old one of the other. A column changes its kind by ALTER TABLE, and after each
//! of those the generator levels the two. A crash forgets that, so it does the same when a
//! database makes its first ID of a kind, with the other kind's marks.

use snowflake_arith::ids::{Kind, Stamp};

use super::marks::Marks;
use super::{in_force, shared};
use crate::config::Settings;
use crate::errors::Result;
use crate::pg::backend::clock::SystemClock;

/// No ALTER TABLE fails for this. Without a generator or its settings there are no IDs to level.
pub fn level_kinds() {
    if shared::check().is_ok() {
        level(&in_force::latest().settings);
    }
}

fn level(settings: &Settings) {
    if let (Ok(layout), Ok(policy)) = (settings.layout(Kind::Plain), settings.policy()) {
        shared::lock().generator.level(&layout, &policy, &SystemClock);
    }
}

/// Moves `kind` above the other kind's IDs from before the server started.
pub fn resume_level(kind: Kind, settings: &Settings, stamp: Stamp) -> Result<()> {
    if let Ok(layout) = settings.layout(kind.other()) {
        Marks::open(kind.other())?.heed(&layout, &settings.policy()?, stamp)?;
        level(settings);
    }
    Ok(())
}
