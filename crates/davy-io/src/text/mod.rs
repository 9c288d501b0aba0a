//! Labelled text: from a TSV or CSV file to batches of word ids.

mod file;
mod labels;
mod layout;
mod quotes;
mod reader;
mod records;
mod source;
mod vocabulary;

pub use file::{Column, Row, Summary, TextFile, TextFormat};
pub use reader::{Batch, Batches, Encoded, ReaderOptions, TextReader};
pub use source::interruptible;
pub use vocabulary::{Tokenizer, Vocabulary};
