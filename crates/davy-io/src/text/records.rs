//! The rows of a table that are not blank, as trimmed fields with their line numbers.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use csv::{ByteRecord, ReaderBuilder};
use davy_core::{Error, Result, error};
use encoding_rs::{Encoding, UTF_8};

use super::source::{Source, unwrapped};

const LONGEST_ROW: usize = 16 << 20;
const MOST_FIELDS: usize = 10_000;

pub fn at_line(path: &Path, line: u64, cause: impl Display) -> Error {
    error!(Value, "{}, line {line}: {cause}", path.display())
}

/// Shows the start of a value in a message.
pub fn excerpt(value: &str) -> String {
    match value.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &value[..end]),
        None => format!("{value:?}"),
    }
}

/// Shows the first fields of a row in a message.
pub fn listed(row: &Record) -> String {
    let shown: Vec<_> = row.fields.iter().take(8).map(|field| excerpt(field)).collect();
    format!("[{}{}]", shown.join(", "), if row.fields.len() > 8 { ", ..." } else { "" })
}

#[derive(Clone)]
pub struct Dialect {
    pub path: PathBuf,
    pub encoding: &'static Encoding,
    pub separator: u8,
    pub quoting: bool,
}

pub struct Record {
    pub line: u64,
    pub fields: Vec<String>,
}

impl Record {
    /// Without the empty fields that spreadsheets leave at the end.
    pub fn width(&self) -> usize {
        self.fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn field(&self, column: usize) -> &str {
        self.fields.get(column).map_or("", String::as_str)
    }
}

pub struct Sample {
    pub rows: Vec<Record>,
    pub is_whole: bool,
}

pub struct Records {
    dialect: Dialect,
    parser: csv::Reader<Source>,
    raw: ByteRecord,
}

impl Records {
    pub fn open(dialect: &Dialect) -> Result<Records> {
        let parser = ReaderBuilder::new()
            .delimiter(dialect.separator)
            .quoting(dialect.quoting)
            .has_headers(false)
            .flexible(true)
            .from_reader(Source::open(&dialect.path, dialect.encoding)?);
        Ok(Records { dialect: dialect.clone(), parser, raw: ByteRecord::new() })
    }

    pub fn read(&mut self) -> Result<Option<Record>> {
        let Dialect { path, encoding, .. } = &self.dialect;
        loop {
            let start = self.parser.position().line();
            self.parser.get_mut().allowance = LONGEST_ROW;
            let found =
                self.parser.read_byte_record(&mut self.raw).map_err(|error| match error.into_kind() {
                    csv::ErrorKind::Io(error) => unwrapped(error),
                    other => at_line(path, start, format_args!("{other:?}")),
                })?;
            if self.parser.get_ref().allowance == 0 {
                return Err(at_line(path, start, "the row is longer than the limit of 16 MiB"));
            } else if !found {
                return Ok(None);
            }
            // Counted back from the end, since the parser's own start is before the empty lines.
            let bytes = self.raw.as_slice();
            let breaks = if bytes.contains(&b'\n') { bytes.split(|&byte| byte == b'\n').count() } else { 1 };
            let line = self.parser.position().line().saturating_sub(breaks as u64).max(start);
            if self.raw.len() > MOST_FIELDS {
                return Err(at_line(path, line, "the row has more than the limit of 10,000 fields"));
            }
            let decode = |field| match std::str::from_utf8(field) {
                Ok(text) if *encoding == UTF_8 || !text.contains(char::REPLACEMENT_CHARACTER) => {
                    Ok(text.trim().to_owned())
                }
                _ => Err(at_line(path, line, format_args!("the text is not valid {}", encoding.name()))
                    .hint("name the file's encoding, as in encoding=\"cp1252\"")),
            };
            let record = Record { line, fields: self.raw.iter().map(decode).collect::<Result<_>>()? };
            if record.width() > 0 {
                return Ok(Some(record));
            }
        }
    }

    /// The first rows, from which the layout is judged.
    pub fn sample(dialect: &Dialect) -> Result<Sample> {
        let (mut records, mut rows) = (Records::open(dialect)?, Vec::new());
        while rows.len() < 50 || (rows.len() < 1000 && records.parser.position().byte() < 1 << 20) {
            let Some(record) = records.read()? else { return Ok(Sample { rows, is_whole: true }) };
            rows.push(record);
        }
        Ok(Sample { rows, is_whole: false })
    }
}
