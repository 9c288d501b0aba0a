//! Python's binary files as Rust's readers and writers. Each call takes the GIL, so no tensor may be locked.

use std::io::{self, Read, Seek, SeekFrom, Write};

use pyo3::prelude::*;
use pyo3::types::PyBytes;

/// Bounds the copy that `read` makes.
const LONGEST_READ: usize = 1 << 20;

/// The part of a file from where it stood. The position is kept here, so any seek is safe to ask for.
pub struct Reader {
    file: Py<PyAny>,
    start: u64,
    len: u64,
    position: u64,
}

impl Reader {
    pub fn new(file: &Bound<PyAny>) -> PyResult<Reader> {
        let start: u64 = file.call_method0("tell")?.extract()?;
        file.call_method1("seek", (0, 2))?;
        let len = file.call_method0("tell")?.extract::<u64>()?.saturating_sub(start);
        Ok(Reader { file: file.clone().unbind(), start, len, position: 0 })
    }
}

impl Read for Reader {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let wanted = room.len().min(LONGEST_READ).min(self.len.saturating_sub(self.position) as usize);
        if wanted == 0 {
            return Ok(0);
        }
        let read = |py: Python| {
            self.file.call_method1(py, "seek", (self.start + self.position,))?;
            let found = self.file.bind(py).call_method1("read", (wanted,))?;
            let bytes = found.cast::<PyBytes>()?.as_bytes();
            let count = bytes.len().min(wanted);
            room[..count].copy_from_slice(&bytes[..count]);
            PyResult::Ok(count)
        };
        let count = Python::attach(read).map_err(io::Error::other)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.len.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

pub struct Writer(pub Py<PyAny>);

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let write = |py: Python| {
            py.check_signals()?;
            let file = self.0.bind(py);
            let answer = file.call_method1("write", (PyBytes::new(py, bytes),))?;
            if answer.extract::<usize>().is_ok_and(|count| count == bytes.len()) {
                return Ok(bytes.len());
            }
            let taken = py
                .import("davy.serialization._writes")?
                .call_method1("taken", (file, answer, bytes.len()))?;
            PyResult::Ok(taken.extract::<usize>()?.min(bytes.len()))
        };
        Python::attach(write).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
