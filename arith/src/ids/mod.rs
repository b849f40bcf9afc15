//! The generator, and all that keeps its IDs from repeating: marks, worker IDs, lanes and the
//! noticing of copies.

mod clock;
pub mod comb;
mod cover;
mod generator;
mod kind;
mod mark;
mod minter;
pub mod origin;
mod pace;
mod refusal;
pub mod server_mark;
pub mod settings;
pub mod workers;

pub use clock::{Clock, Watch};
pub use cover::{Cover, Covers, History};
pub use generator::{Generator, Request, Step};
pub use kind::Kind;
pub use mark::{AHEAD_MS, Mark, Stamp};
pub use minter::Minter;
pub use origin::{Directory, Maker, Origin, Twin};
pub use pace::{OnClockBehind, Policy};
pub use refusal::Refusal;
pub use server_mark::{Boot, ServerMarks};
pub use settings::{NamedLayout, Offer, Process, Reading, Reload, Values, exchange};
pub use workers::{Lane, Lineage, Workers};
