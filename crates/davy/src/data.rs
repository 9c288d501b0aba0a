//! Labelled text from TSV and CSV files as ragged batches, and the queue that carries batches between threads.
//!
//! ```
//! use davy::data::{ReaderOptions, TextFile, TextFormat, TextReader, Tokenizer, Vocabulary};
//!
//! # let path = std::env::temp_dir().join(format!("davy-reviews-{}.csv", std::process::id()));
//! std::fs::write(&path, "text,label\n\"good, very good\",1\nbad,0\ngood,1\n")?;
//! let file = TextFile::open(&path, &TextFormat::default())?;
//! let vocabulary = Vocabulary::build(&file, Tokenizer::default(), 1, None)?;
//! let classes = file.summary()?.classes;
//! let mut options = ReaderOptions::default();
//! options.batch_size = 2;
//!
//! let mut labels = Vec::new();
//! for step in TextReader::new(file, vocabulary, &classes, options)?.batches(0, 0)? {
//!     labels.push(step?[0].labels.to_vec::<i64>()?);
//! }
//! assert_eq!(labels, [vec![1, 0], vec![1]]);
//! # std::fs::remove_file(&path)?;
//! # Ok::<(), davy::Error>(())
//! ```

pub use davy_io::queue::{Epoch, Queue};
pub use davy_io::text::{
    Batch, Batches, Column, ReaderOptions, Row, Summary, TextFile, TextFormat, TextReader, Tokenizer,
    Vocabulary,
};
