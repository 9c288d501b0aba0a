//! Words and their ids.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Write};
use std::path::Path;

use davy_core::{Result, ensure, error};
use davy_ops::Ragged;
use encoding_rs_io::DecodeReaderBytes;
use serde_json::{Value, json};

use super::file::TextFile;
use super::reader::Encoded;
use crate::checkpoint::atomic;

const UNKNOWN_WORD: &str = "<unk>";
const FORMAT: &str = "davy vocabulary";
const VERSION: u64 = 1;

/// How a text becomes words. It is always split at white space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tokenizer {
    pub lowercase: bool,
    /// Makes each ASCII punctuation mark a word of its own, except an apostrophe or hyphen within a word.
    pub split_punctuation: bool,
}

impl Tokenizer {
    /// Calls `visit` with each word of the text.
    pub fn split(&self, text: &str, mut visit: impl FnMut(&str)) {
        let lowered = self.lowercase.then(|| text.to_lowercase());
        for piece in lowered.as_deref().unwrap_or(text).split_whitespace() {
            let mut start = 0;
            if self.split_punctuation && piece != UNKNOWN_WORD {
                for (at, mark) in piece.match_indices(|letter: char| letter.is_ascii_punctuation()) {
                    let within = start < at && piece[at + 1..].starts_with(char::is_alphanumeric);
                    if !(within && matches!(mark, "'" | "-")) {
                        [&piece[start..at], mark]
                            .into_iter()
                            .filter(|word| !word.is_empty())
                            .for_each(&mut visit);
                        start = at + 1;
                    }
                }
            }
            if start < piece.len() {
                visit(&piece[start..]);
            }
        }
    }
}

/// Numbers words from 1. Id 0 is `<unk>`, which stands for all others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vocabulary {
    words: Vec<String>,
    ids: HashMap<String, i64>,
    tokenizer: Tokenizer,
}

impl Vocabulary {
    pub const UNKNOWN_ID: i64 = 0;

    /// Numbers the words in order, and skips repeats.
    pub fn new(words: impl IntoIterator<Item = String>, tokenizer: Tokenizer) -> Vocabulary {
        let mut vocabulary = Vocabulary { words: Vec::new(), ids: HashMap::new(), tokenizer };
        for word in [UNKNOWN_WORD.to_owned()].into_iter().chain(words) {
            let word = if tokenizer.lowercase { word.to_lowercase() } else { word };
            vocabulary.ids.entry(word).or_insert_with_key(|word| {
                vocabulary.words.push(word.clone());
                vocabulary.words.len() as i64 - 1
            });
        }
        vocabulary
    }

    /// The words that occur `min_count` times or more, commonest first. `max_size` counts `<unk>` too.
    pub fn build(
        file: &TextFile,
        tokenizer: Tokenizer,
        min_count: usize,
        max_size: Option<usize>,
    ) -> Result<Vocabulary> {
        ensure!(max_size != Some(0), Value, "max_size must be at least 1, for the unknown word, not 0");
        let mut counts = HashMap::<String, usize>::new();
        for row in file.rows()? {
            tokenizer.split(&row?.text, |word| match counts.get_mut(word) {
                Some(count) => *count += 1,
                None => _ = counts.insert(word.to_owned(), 1),
            });
        }
        counts.remove(UNKNOWN_WORD);
        let mut ranked: Vec<_> = counts.into_iter().filter(|&(_, count)| count >= min_count).collect();
        ranked.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        ranked.truncate(max_size.unwrap_or(usize::MAX) - 1);
        Ok(Vocabulary::new(ranked.into_iter().map(|(word, _)| word), tokenizer))
    }

    /// By id.
    pub fn words(&self) -> &[String] {
        &self.words
    }

    pub fn tokenizer(&self) -> Tokenizer {
        self.tokenizer
    }

    pub fn id(&self, word: &str) -> Option<i64> {
        self.ids.get(word).copied()
    }

    /// The ids of the words of a text.
    pub fn encode(&self, text: &str) -> Vec<i64> {
        let mut ids = Vec::new();
        self.tokenizer.split(text, |word| ids.push(self.id(word).unwrap_or(Self::UNKNOWN_ID)));
        ids
    }

    /// One sequence of ids for each text.
    pub fn encode_batch<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> Result<Ragged> {
        let encoded = Encoded::of(texts.into_iter().map(|text| (self.encode(text), 0)));
        Ok(encoded.into_batch()?.tokens)
    }

    /// Writes JSON. A failure leaves an older file whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let Tokenizer { lowercase, split_punctuation } = self.tokenizer;
        let contents = json!({
            "format": FORMAT,
            "version": VERSION,
            "lowercase": lowercase,
            "split_punctuation": split_punctuation,
            "words": self.words,
        });
        atomic::replace(path.as_ref(), |out| Ok(writeln!(out, "{contents:#}")?))
    }

    /// Reads what [`save`](Self::save) wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Vocabulary> {
        let refuse =
            |cause: String| error!(Value, "{} is no saved vocabulary: {cause}", path.as_ref().display());
        let text = BufReader::new(DecodeReaderBytes::new(File::open(&path)?));
        let contents: Value = serde_json::from_reader(text).map_err(|error| {
            if error.is_io() { std::io::Error::from(error).into() } else { refuse(error.to_string()) }
        })?;
        let (format, version) = (&contents["format"], &contents["version"]);
        if format != FORMAT || version != VERSION {
            let [format, version] = [format, version].map(|value| format!("{:.60}", value.to_string()));
            return Err(refuse(format!(
                "it has format {format} and version {version}, not {FORMAT:?} and {VERSION}"
            )));
        }
        let read = || {
            let tokenizer = Tokenizer {
                lowercase: contents["lowercase"].as_bool()?,
                split_punctuation: contents["split_punctuation"].as_bool()?,
            };
            let words = contents["words"].as_array()?.iter().map(|word| Some(word.as_str()?.to_owned()));
            let words: Vec<String> = words.collect::<Option<_>>()?;
            Some(Vocabulary::new(words.clone(), tokenizer)).filter(|vocabulary| vocabulary.words == words)
        };
        read()
            .ok_or_else(|| refuse("it needs both settings, and distinct words that start with <unk>".into()))
    }
}
