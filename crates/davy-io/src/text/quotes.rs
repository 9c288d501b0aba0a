//! Whether a file's quotes are CSV's or part of the text. A CSV parser cannot tell: given a stray quote, it
//! joins rows in silence.

use std::io::{BufRead, BufReader};

use davy_core::Result;

use super::source::{Source, unwrapped};

#[derive(Clone, Copy)]
enum At {
    FieldStart,
    Plain,
    Quoted,
    /// Just past a quote that is either doubled or the closing one.
    Quote,
    Closed,
}

/// The first line with a quote that CSV's rules do not explain.
///
/// Most TSV files have no quoting, so a `wary` search also counts what is legal but unlikely: a quote within
/// an unquoted field, and a quoted field that looks like several rows.
pub fn first_stray(source: Source, separator: u8, wary: bool) -> Result<Option<u64>> {
    let mut source = BufReader::with_capacity(1 << 16, source);
    let (mut at, mut line, mut opened, mut holds_separator) = (At::FieldStart, 1, 1, false);
    loop {
        let chunk = source.fill_buf().map_err(unwrapped)?;
        if chunk.is_empty() {
            return Ok(matches!(at, At::Quoted).then_some(opened));
        }
        for &byte in chunk {
            at = match (at, byte) {
                (At::Quoted, b'"') if wary && holds_separator && line > opened => return Ok(Some(opened)),
                (At::Quoted, b'"') => At::Quote,
                (At::Quoted, _) | (At::Quote, b'"') => {
                    holds_separator |= byte == separator;
                    At::Quoted
                }
                _ if byte == separator || byte == b'\n' => At::FieldStart,
                (At::Quote | At::Closed, b' ') => At::Closed,
                (At::Quote | At::Closed, _) => return Ok(Some(opened)),
                (At::FieldStart, b'"') => {
                    (opened, holds_separator) = (line, false);
                    At::Quoted
                }
                (At::Plain, b'"') if wary => return Ok(Some(line)),
                (At::FieldStart | At::Plain, _) => At::Plain,
            };
            line += u64::from(byte == b'\n');
        }
        let count = chunk.len();
        source.consume(count);
    }
}
