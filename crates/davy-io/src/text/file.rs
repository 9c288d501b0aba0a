//! A TSV or CSV file of texts and their labels.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::Path;

use davy_core::{Error, Result, bail};

use super::labels::{class_of, number};
use super::layout::{self, Layout};
use super::quotes::first_stray;
use super::records::{Dialect, Record, Records, at_line, excerpt, listed};
use super::source::{Source, encoding_named};

const MOST_CLASSES: usize = 100_000;

/// A column, by its name in the header or by its number from 0.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Column {
    Name(String),
    Index(usize),
}

/// How a file is laid out. What is `None` is found from the file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TextFormat {
    pub text: Option<Column>,
    pub label: Option<Column>,
    pub header: Option<bool>,
    pub separator: Option<char>,
    /// Whether quotes enclose fields, as in CSV, or are part of the text.
    pub quoting: Option<bool>,
    /// UTF-8 unless given.
    pub encoding: Option<String>,
}

/// One text, without the spaces around it, and its label in lower case.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Row {
    pub text: String,
    pub label: String,
    /// Where the row starts, counted from 1.
    pub line: u64,
}

/// What a pass over a file finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    pub rows: usize,
    /// Numbers by value, then words by alphabet.
    pub classes: Vec<String>,
    /// The line and label of each row that is alone in its class though most classes are large, as a
    /// misspelt label or a row of totals would be.
    pub doubtful: Vec<(u64, String)>,
}

/// A TSV or CSV file of texts and their labels. Each pass reads it anew, a row at a time.
#[derive(Clone)]
pub struct TextFile {
    dialect: Dialect,
    layout: Layout,
}

impl TextFile {
    /// Works out whatever `format` leaves open, and refuses a file that could be read in two ways.
    pub fn open(path: impl AsRef<Path>, format: &TextFormat) -> Result<TextFile> {
        let path = &std::path::absolute(path)?;
        let encoding = encoding_named(format.encoding.as_deref().unwrap_or("utf-8"))?;
        let quoting = format.quoting != Some(false);
        let mut dialect = Dialect { path: path.clone(), encoding, separator: b'\t', quoting };
        dialect.separator = match format.separator {
            None => layout::separator(&dialect)?,
            Some(given) if given.is_ascii() && !"\"\r\n".contains(given) => given as u8,
            Some(given) => {
                bail!(Value, "the separator must be ASCII, and no quote or line end, not {given:?}")
            }
        };
        let tabs = dialect.separator == b'\t';
        if quoting {
            let wary = tabs && format.quoting.is_none();
            match first_stray(Source::open(path, encoding)?, dialect.separator, wary)? {
                None => {}
                Some(_) if wary => dialect.quoting = false,
                Some(line) => {
                    return Err(at_line(path, line, "a field opens with a quote, but does not end with one")
                        .hint("double the quotes inside a quoted field; if quotes are just text, pass quoting=False"));
                }
            }
        }
        let layout = layout::find(path, &Records::sample(&dialect)?, format)?;
        Ok(TextFile { dialect, layout })
    }

    pub fn path(&self) -> &Path {
        &self.dialect.path
    }

    /// The rows in order. A bad one gives an error with the file, the line and the cause, and is the last.
    pub fn rows(&self) -> Result<impl Iterator<Item = Result<Row>> + Send + use<>> {
        let (file, mut records) = (self.clone(), Some(Records::open(&self.dialect)?));
        Ok(std::iter::from_fn(move || {
            let row = file.next_row(records.as_mut()?).transpose();
            records.take_if(|_| !matches!(row, Some(Ok(_))));
            row
        }))
    }

    /// Checks every row, counts them and collects the classes.
    pub fn summary(&self) -> Result<Summary> {
        let (mut rows, mut classes) = (0, HashMap::new());
        for row in self.rows()? {
            let Row { label, line, .. } = row?;
            classes.entry(label).or_insert((line, 0)).1 += 1;
            rows += 1;
            if classes.len() > MOST_CLASSES {
                return Err(
                    self.bad_row(line, "there are over 100,000 classes; is the label's column right?")
                );
            }
        }
        let words = || classes.iter().filter(|(class, _)| number(class).is_none());
        let odd: usize = words().map(|(_, &(_, count))| count).sum();
        if odd <= (rows / 50).max(usize::from(rows > 3))
            && let Some((word, &(line, _))) = words().min_by_key(|(_, first)| first.0)
        {
            let cause = format!("the label {} is not a number, as the others are", excerpt(word));
            return Err(self.bad_row(line, cause).hint("if it is a class, give the reader its classes="));
        }
        let lone = classes.iter().filter(|(_, (_, count))| *count == 1 && rows >= 10 * classes.len());
        let mut doubtful: Vec<_> = lone.map(|(class, &(line, _))| (line, class.clone())).collect();
        doubtful.sort();
        let mut classes: Vec<_> = classes.into_keys().collect();
        let value = |class: &str| number(class).unwrap_or(f64::INFINITY);
        classes.sort_by(|a, b| value(a).total_cmp(&value(b)).then(a.cmp(b)));
        Ok(Summary { rows, classes, doubtful })
    }

    pub(super) fn bad_row(&self, line: u64, cause: impl Display) -> Error {
        at_line(self.path(), line, cause)
    }

    fn next_row(&self, records: &mut Records) -> Result<Option<Row>> {
        let Layout { first_line, header, .. } = &self.layout;
        while let Some(record) = records.read()? {
            // Files that were joined end to end repeat their header.
            if record.line >= *first_line && header.as_ref() != Some(&record.fields) {
                return self.row(record).map(Some);
            }
        }
        Ok(None)
    }

    fn row(&self, mut record: Record) -> Result<Row> {
        let (Layout { text, label, width, .. }, line) = (&self.layout, record.line);
        if record.width() > *width || record.fields.len() < *width {
            let (separator, found) = (char::from(self.dialect.separator), record.fields.len());
            let cause = format!("expected {width} fields separated by {separator:?}, but found {found}");
            let error = self.bad_row(line, format_args!("{cause}: {}", listed(&record)));
            return Err(match found {
                1 => error.hint(
                    "every row needs a text and a label, with one separator such as a tab between them",
                ),
                _ => error,
            });
        } else if record.fields[*label].is_empty() {
            return Err(self.bad_row(line, format_args!("the label is empty: {}", listed(&record))));
        }
        Ok(Row { label: class_of(&record.fields[*label]), text: record.fields.swap_remove(*text), line })
    }
}
