//! The Gapless validator: evidence in, findings out. It has no I/O, no clock and no async.

mod evidence;
mod finding;
mod key;
mod position;
mod record;
mod settings;
mod source;

pub use evidence::*;
pub use finding::*;
pub use key::{Key, partition_hash};
pub use position::{Dialect, Position};
pub use record::*;
pub use settings::*;
pub use source::SourceLine;

/// The name of a topic, a table or a connector. It is cheap to clone.
pub type Name = smol_str::SmolStr;
