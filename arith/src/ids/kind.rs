//! Plain IDs and gene IDs.

/// The two spaces of IDs. Each has its own state and its own mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Gene,
}

impl Kind {
    pub const ALL: [Kind; 2] = [Kind::Plain, Kind::Gene];

    pub fn other(self) -> Kind {
        Kind::ALL[1 - self as usize]
    }
}
