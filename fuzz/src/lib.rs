//! What several targets need: input that comes in pieces, and archives that a fuzzer can write.

mod pieces;
mod script;

pub use pieces::Pieces;
pub use script::archive_from;
