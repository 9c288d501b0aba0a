//! Finds the separator, the header and the two columns, from the first rows of a file.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use davy_core::{ErrorKind, Result, bail, ensure, error};

use super::file::{Column, TextFormat};
use super::labels::{class_of, number};
use super::records::{Dialect, Record, Records, Sample, at_line, listed};

/// In order of preference.
const TEXT_NAMES: &str = "text texta sentence review reviewtext comment tweet message content body phrase";
const LABEL_NAMES: &str = "label labels class sentiment polarity category target rating score";
/// These may name something other than the label, so none of them is preferred to another.
const VAGUE_NAMES: [&str; 4] = ["category", "target", "rating", "score"];
/// How many rows of titles and notes may stand above the table.
const PREAMBLE: usize = 20;

#[derive(Clone)]
pub struct Layout {
    pub text: usize,
    pub label: usize,
    pub width: usize,
    /// Rows before this line are titles or the header.
    pub first_line: u64,
    pub header: Option<Vec<String>>,
}

/// The commonest width of two or more, and how many rows have it.
fn usual_width(sample: &[Record]) -> Option<(usize, usize)> {
    let mut counts = BTreeMap::new();
    for width in sample.iter().map(Record::width).filter(|&width| width > 1) {
        *counts.entry(width).or_insert(0) += 1;
    }
    // Titles come first, so of two widths that tie, the last row's is the table's.
    let last = sample.last()?.width();
    counts.into_iter().max_by_key(|&(width, count)| (count, width == last, Reverse(width)))
}

/// What the values of one column are like.
struct Profile {
    column: usize,
    distinct: usize,
    numeric: bool,
    wordy: bool,
}

/// Of the columns that are not empty.
fn profiles(rows: &[&Record], width: usize) -> Vec<Profile> {
    let profile = |column| {
        let values: Vec<_> =
            rows.iter().map(|row| row.field(column)).filter(|cell| !cell.is_empty()).collect();
        let count = |test: fn(&str) -> bool| values.iter().filter(|value| test(value)).count();
        (!values.is_empty()).then(|| Profile {
            column,
            distinct: values.iter().collect::<HashSet<_>>().len(),
            numeric: 2 * count(|value| number(value).is_some()) >= values.len(),
            wordy: 2 * count(|value| value.contains(' ')) >= values.len(),
        })
    };
    (0..width).filter_map(profile).collect()
}

/// A tab if most rows have one. Otherwise whichever splits most rows alike, and leaves the fewest classes.
pub fn separator(dialect: &Dialect) -> Result<u8> {
    let lines = Records::sample(&Dialect { separator: b'\t', quoting: false, ..dialect.clone() })?.rows;
    ensure!(!lines.is_empty(), Value, "{} is empty", dialect.path.display());
    let is_json =
        |line: &Record| line.width() == 1 && line.field(0).starts_with("{\"") && line.field(0).ends_with('}');
    ensure!(!lines.iter().all(is_json), Value, "{} is JSON, and not TSV or CSV", dialect.path.display());
    if 2 * lines.iter().filter(|line| line.width() > 1).count() > lines.len() {
        return Ok(b'\t');
    }
    let mut scores = Vec::new();
    for separator in *b"\t,;|" {
        let quoting = dialect.quoting && separator != b'\t';
        let sample = match Records::sample(&Dialect { separator, quoting, ..dialect.clone() }) {
            Err(error) if error.kind() == ErrorKind::Value => continue,
            sample => sample?.rows,
        };
        let Some((width, count)) = usual_width(&sample) else { continue };
        let rows: Vec<_> = sample.iter().filter(|row| row.width() == width).collect();
        let classes = profiles(&rows, width).iter().map(|each| (!each.numeric, each.distinct)).min();
        scores.push(((Reverse(count), classes), separator));
    }
    // A stray quote can hide the separators, and gets its own message once one is chosen.
    let present = || b",;|".iter().copied().find(|&each| lines[0].field(0).contains(char::from(each)));
    scores.into_iter().min().map(|best| best.1).or_else(present).ok_or_else(|| {
        at_line(&dialect.path, lines[0].line, "no tab, comma, semicolon or bar separates a text from a label")
            .hint("for another character, pass separator=")
    })
}

fn simplified(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Where a row has the name that the user gave, or else one of the usual ones.
fn named(row: &Record, given: Option<&Column>, usual: &str) -> Option<usize> {
    let fields = Vec::from_iter(row.fields.iter().map(|field| simplified(field)));
    let find = |name: &str| {
        let name = simplified(name);
        fields.iter().position(|field| *field == name)
    };
    match given {
        Some(Column::Name(name)) => row.fields.iter().position(|field| field == name).or_else(|| find(name)),
        _ => usual.split(' ').find_map(find),
    }
}

/// As pandas names the columns of a table that has no names: by number, after a blank for its index.
fn counts_columns(row: &Record) -> bool {
    let names = &row.fields[usize::from(row.field(0).is_empty())..];
    names.len() > 1 && names.iter().enumerate().all(|(number, name)| *name == number.to_string())
}

fn index(given: Option<&Column>) -> Option<usize> {
    if let Some(&Column::Index(index)) = given { Some(index) } else { None }
}

struct Table<'a> {
    path: &'a Path,
    format: &'a TextFormat,
    sample: &'a [Record],
    sample_is_whole: bool,
    width: usize,
}

pub fn find(path: &Path, sample: &Sample, format: &TextFormat) -> Result<Layout> {
    let (sample_is_whole, sample) = (sample.is_whole, &sample.rows[..]);
    let Some(first) = sample.first() else { bail!(Value, "{} is empty", path.display()) };
    let Some((width, _)) = usual_width(sample) else {
        return Err(at_line(path, first.line, "there is one column, but a text and a label need two"));
    };
    let table = Table { path, format, sample, sample_is_whole, width };
    match table.named_header()? {
        Some(header) => table.below(header),
        None => table.by_values(),
    }
}

impl Table<'_> {
    fn names_in(&self, row: &Record) -> [Option<usize>; 2] {
        let TextFormat { text, label, .. } = self.format;
        [named(row, text.as_ref(), TEXT_NAMES), named(row, label.as_ref(), LABEL_NAMES)]
    }

    /// The row that has the names the user gave, or else the usual names of both columns.
    fn named_header(&self) -> Result<Option<usize>> {
        let given = [&self.format.text, &self.format.label].map(|column| match column {
            Some(Column::Name(name)) => Some(name),
            _ => None,
        });
        let any_given = given.iter().any(Option::is_some);
        if self.format.header == Some(false) {
            ensure!(!any_given, Value, "without a header, columns are chosen by number and not by name");
            return Ok(None);
        }
        let found = self.sample.iter().take(PREAMBLE).position(|row| {
            let mut names = self.names_in(row).into_iter().zip(given);
            row.width() > 1 && names.all(|(at, given)| at.is_some() || (any_given && given.is_none()))
        });
        if any_given && found.is_none() {
            let row = self.sample.iter().find(|row| row.width() >= self.width).unwrap_or(&self.sample[0]);
            let wanted: Vec<_> = given.into_iter().flatten().collect();
            let cause = format!("expected a header with {wanted:?}, but the columns are {}", listed(row));
            return Err(at_line(self.path, row.line, cause));
        }
        Ok(found)
    }

    fn below(&self, header: usize) -> Result<Layout> {
        let row = &self.sample[header];
        // Rows that are wider than the header's separators allow are mistakes, however many there are.
        let width = row.width().max(self.width.min(row.fields.len()));
        let (text, label) = self.columns(&self.sample[header + 1..], width, self.names_in(row))?;
        let is_vague = |name: &str| VAGUE_NAMES.contains(&simplified(name).as_str());
        let vague = row.fields.iter().filter(|name| is_vague(name)).count();
        if self.format.label.is_none() && is_vague(row.field(label)) && vague > 1 {
            let cause = format!("several of the columns {} could be the label", listed(row));
            return Err(at_line(self.path, row.line, cause).hint("pass label= with the column's name"));
        }
        Ok(Layout { text, label, width, first_line: row.line + 1, header: Some(row.fields.clone()) })
    }

    /// The columns of the text and of the label: as given, as named, or as their values suggest.
    fn columns(&self, rows: &[Record], width: usize, names: [Option<usize>; 2]) -> Result<(usize, usize)> {
        let (given_text, given_label) = (index(self.format.text.as_ref()), index(self.format.label.as_ref()));
        let text = given_text.or(names[0].filter(|&at| Some(at) != given_label));
        let label = given_label.or(names[1].filter(|&at| Some(at) != given_text));
        let file = self.path.display();
        if let Some(beyond) = text.max(label).filter(|&column| column >= width) {
            bail!(Value, "{file} has columns 0 to {}, so there is no column {beyond}", width - 1);
        }
        ensure!(text.is_none() || text != label, Value, "the text and the label must be different columns");
        let rows: Vec<_> = rows.iter().filter(|row| row.width() > 1 && row.width() <= width).collect();
        let mut free = profiles(&rows, width);
        free.retain(|each| ![text, label].contains(&Some(each.column)));
        let only = |test: &dyn Fn(&Profile) -> bool, option: &str| match Vec::from_iter(
            free.iter().filter(|each| free.len() == 1 || test(each)),
        )[..]
        {
            [one] => Ok(one.column),
            _ => Err(error!(Value, "{file}: it is unclear which of the {width} columns is the {option}")
                .hint(format!("pass {option}= with the column's name, or its number counted from 0"))),
        };
        if let (None, None, [a, b]) = (text, label, &free[..]) {
            let unlike_labels = |each: &Profile| (!each.numeric, each.wordy, each.distinct);
            let (text, label) = if unlike_labels(a) < unlike_labels(b) { (b, a) } else { (a, b) };
            return Ok((text.column, label.column));
        }
        let text = text.map_or_else(|| only(&|each| each.wordy, "text"), Ok)?;
        // Neither a row's id nor a constant. But in a file that is sorted by label, the first rows have just one.
        let fewest = if self.sample_is_whole { 2 } else { 1 };
        let classes =
            |each: &Profile| each.column != text && (fewest..rows.len() - 1).contains(&each.distinct);
        Ok((text, label.map_or_else(|| only(&classes, "label"), Ok)?))
    }

    /// Without known names, the table starts at the first row whose label is like those below it.
    fn by_values(&self) -> Result<Layout> {
        let width = self.width;
        // Where the values leave a doubt, one usual name in a header may settle it.
        let first = self.sample.iter().find(|row| row.width() == width);
        let names = first.map_or([None; 2], |row| self.names_in(row));
        let by_values = self.columns(self.sample, width, [None; 2]);
        let (text, label) =
            by_values.or_else(|doubt| self.columns(self.sample, width, names).or(Err(doubt)))?;
        let mut header = None;
        for (at, row) in self.sample.iter().enumerate().take(PREAMBLE) {
            let below = self.sample[at + 1..].iter().filter(|row| row.width() <= width);
            let labels: Vec<_> =
                below.map(|row| class_of(row.field(label))).filter(|label| !label.is_empty()).collect();
            let recurs = |column| labels.contains(&class_of(row.field(column)));
            let is_data = if row.width() == width && !row.field(label).is_empty() {
                match self.format.header {
                    Some(true) => return self.below(at),
                    Some(false) => true,
                    None if counts_columns(row) => false,
                    None => recurs(label) || self.is_rare_class(row, label, &labels)?,
                }
            } else {
                // A title, unless it has a label: then it is a row, and perhaps a bad one.
                let has_label = [0, label, row.width() - 1].into_iter().any(recurs);
                has_label && row.fields.len() > 1 && self.format.header != Some(true)
            };
            if is_data {
                let layout = Layout { text, label, width, first_line: row.line, header: None };
                return header.map_or(Ok(layout), |header| self.below(header));
            }
            header = (row.width() >= width).then_some(at);
        }
        match header {
            Some(header) if self.sample.len() <= PREAMBLE => self.below(header),
            _ => bail!(
                Value,
                "{}: no text with a label is among the first {PREAMBLE} rows",
                self.path.display()
            ),
        }
    }

    /// Whether a leading row is data, though no other row has its label.
    fn is_rare_class(&self, row: &Record, column: usize, labels: &[String]) -> Result<bool> {
        let own = class_of(row.field(column));
        let numeric = 2 * labels.iter().filter(|label| number(label).is_some()).count() > labels.len();
        let doubt = |what: &str| {
            let cause = format!("{} could be a header or {what}", listed(row));
            Err(at_line(self.path, row.line, cause).hint("pass header=True or header=False"))
        };
        if number(&own).is_none() {
            if self.names_in(row).iter().any(Option::is_some) {
                return Ok(false);
            } else if numeric && ["n/a", "na", "nan", "null", "none", "?", "-"].contains(&own.as_str()) {
                return doubt("a row without a label");
            } else if numeric {
                return Ok(false);
            }
        } else if labels.iter().any(|label| label.len() + 1 >= own.len()) {
            return Ok(true);
        }
        // Among few rows or many classes, a class with one row is no surprise.
        let classes = labels.iter().collect::<HashSet<_>>().len();
        if labels.len() < 10 * classes.max(2) { Ok(true) } else { doubt("the only row of its class") }
    }
}
