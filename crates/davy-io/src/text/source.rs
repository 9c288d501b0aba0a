//! A file as UTF-8 in which every line ends with a line feed.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use davy_core::{Error, Result, ensure, error};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

type Check = fn() -> Result<()>;

thread_local! {
    static INTERRUPT: Cell<Option<(Check, Instant)>> = const { Cell::new(None) };
}

/// Runs `work`. While that reads text, `check` is called now and then, and its error ends the reading.
pub fn interruptible<R>(check: Check, work: impl FnOnce() -> R) -> R {
    let outer = INTERRUPT.replace(Some((check, Instant::now())));
    let result = work();
    INTERRUPT.set(outer);
    result
}

fn check_for_interrupt() -> Result<()> {
    match INTERRUPT.get() {
        Some((check, last)) if last.elapsed() > Duration::from_millis(50) => {
            INTERRUPT.set(Some((check, Instant::now())));
            check()
        }
        _ => Ok(()),
    }
}

/// Takes the web's names, and Python's spellings of them, such as `latin-1` and `utf_16_le`.
pub fn encoding_named(name: &str) -> Result<&'static Encoding> {
    let dashed = name.to_ascii_lowercase().replace('_', "-");
    let joined = dashed.rsplit_once('-').map(|(start, end)| [start, end].concat()).unwrap_or_default();
    [dashed.trim_end_matches("-sig"), &joined]
        .iter()
        .find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()))
        .ok_or_else(|| error!(Value, "no encoding is called {name:?}"))
}

/// Undoes the wrapping of our own errors on their way through `Read`.
pub fn unwrapped(error: io::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(Error::from)
}

pub struct Source {
    decoded: DecodeReaderBytes<File, Vec<u8>>,
    last: u8,
    /// Once this many more bytes have been read, the source seems to end.
    pub allowance: usize,
}

impl Source {
    pub fn open(path: &Path, encoding: &'static Encoding) -> Result<Source> {
        ensure!(
            fs::metadata(path)?.is_file(),
            Value,
            "{} is a folder, pipe or device; the reader needs a file that it can read more than once",
            path.display()
        );
        // UTF-8 passes unchanged, so that a bad byte can be reported with its line.
        let decoded = DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding).filter(|&encoding| encoding != UTF_8))
            .utf8_passthru(true)
            .strip_bom(true)
            .bom_override(true)
            .build(File::open(path)?);
        Ok(Source { decoded, last: b'\n', allowance: usize::MAX })
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        check_for_interrupt().map_err(io::Error::other)?;
        let mut kept = 0;
        while kept == 0 && self.allowance > 0 && !buffer.is_empty() {
            let mut count = self.decoded.read(buffer)?;
            if count == 0 && self.last == b'\n' {
                break;
            } else if count == 0 {
                (buffer[0], count) = (b'\n', 1);
            }
            if self.last != b'\r' && !buffer[..count].contains(&b'\r') {
                (kept, self.last) = (count, buffer[count - 1]);
                break;
            }
            for at in 0..count {
                let byte = buffer[at];
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from((self.last, byte) != (b'\r', b'\n'));
                self.last = byte;
            }
        }
        self.allowance = self.allowance.saturating_sub(kept);
        Ok(kept)
    }
}
