//! The generator, and all that keeps its IDs from repeating: marks, worker IDs, lanes and the
//! noticing of copies.

pub mod clock;
pub mod comb;
pub mod cover;
pub mod generator;
pub mod kind;
pub mod mark;
pub mod minter;
pub mod origin;
pub mod pace;
pub mod refusal;
pub mod server_mark;
pub mod settings;
pub mod workers;
