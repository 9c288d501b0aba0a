//! Tables of labelled text, and saved vocabularies. The first two bytes choose the options.

#![no_main]

use std::io::{Seek, Write};
use std::path::Path;
use std::sync::LazyLock;

use davy_fuzz::accepted;
use davy_io::text::{Column, ReaderOptions, TextFile, TextFormat, TextReader, Tokenizer, Vocabulary};
use tempfile::NamedTempFile;

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

/// Each option has two bits, and zeros leave it to be found.
fn format_of(bits: u16) -> TextFormat {
    let choice = |option: u16| usize::from(bits >> (2 * option) & 3);
    let column = |option, name: &str| match choice(option) {
        0 => None,
        1 => Some(Column::Name(name.into())),
        number => Some(Column::Index(number - 2)),
    };
    let mut format = TextFormat::default();
    (format.text, format.label) = (column(0, "text"), column(1, "y"));
    [format.header, format.quoting] =
        [2, 3].map(|option| [None, Some(true), Some(false), None][choice(option)]);
    format.separator = [None, Some('\t'), Some(','), Some(' ')][choice(4)];
    format.encoding = [None, Some("cp1252"), Some("utf-16"), Some("shift_jis")][choice(5)].map(String::from);
    format
}

/// A table whose rows have passed one check must give them all as batches.
fn read_table(path: &Path, bits: u16) -> Option<()> {
    let file = accepted(TextFile::open(path, &format_of(bits)))?;
    let summary = accepted(file.summary())?;
    let (mut tokenizer, mut options) = (Tokenizer::default(), ReaderOptions::default());
    [tokenizer.lowercase, tokenizer.split_punctuation, options.shuffle] =
        [12, 13, 14].map(|bit| bits >> bit & 1 == 1);
    let vocabulary = Vocabulary::build(&file, tokenizer, 1, None).unwrap();
    // Loading relies on this.
    assert_eq!(Vocabulary::new(vocabulary.words().to_vec(), tokenizer), vocabulary);
    let steps = TextReader::new(file, vocabulary, &summary.classes, options).unwrap().batches(0, 0).unwrap();
    assert_eq!(
        steps.map(|step| step.unwrap()[0].labels.numel().known().unwrap()).sum::<i64>(),
        summary.rows as i64
    );
    Some(())
}

libfuzzer_sys::fuzz_target!(init: davy_fuzz::limit_memory(), |input: &[u8]| {
    if let [low, high, contents @ ..] = input {
        let mut file = FILE.as_file();
        file.rewind().and_then(|()| file.write_all(contents)).and_then(|()| file.set_len(contents.len() as u64)).unwrap();
        accepted(Vocabulary::load(FILE.path()));
        read_table(FILE.path(), u16::from_le_bytes([*low, *high]));
    }
});
