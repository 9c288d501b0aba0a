//! The container of a checkpoint: a zip archive of uncompressed records in one folder.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use davy_core::storage::Storage;
use davy_core::{Error, Result, Tensor, ensure, error};
use davy_kernels::memory::Block;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{PIECE, Source, for_each_piece, pieces};

const FOLDER: &str = "archive";
/// Lets a mapped record serve as a storage.
const ALIGNMENT: u16 = 64;

/// Keeps the first error from the zip writer, which would answer it by seeking, by printing, and by giving
/// the unfinished archive a valid end.
struct Latch<'a> {
    /// `None` once nothing more may be written.
    out: RefCell<Option<&'a mut dyn Write>>,
    failure: Cell<Option<io::Error>>,
}

impl Latch<'_> {
    fn check(&self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |failure| Err(failure.into()))
    }
}

impl Write for &Latch<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut out = self.out.borrow_mut();
        if let Some(Err(failure)) = out.as_mut().map(|out| out.write_all(bytes)) {
            *out = None;
            self.failure.set(Some(failure));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes tensors of bytes under their names, without seeking. The same records always give the same file.
pub fn write(out: &mut dyn Write, records: &[(String, Tensor)]) -> Result<()> {
    let unwritable = |error: ZipError| error!(Runtime, "the archive cannot be written: {error}");
    let latch = Latch { out: Some(out).into(), failure: None.into() };
    let mut zip = ZipWriter::new_stream(&latch);
    let written = records.iter().try_for_each(|(name, bytes)| {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .with_alignment(ALIGNMENT)
            .large_file(bytes.layout()?.numel() as u64 >= u64::from(u32::MAX));
        zip.start_file(format!("{FOLDER}/{name}"), options).map_err(unwritable)?;
        for_each_piece(bytes, &mut |piece| {
            zip.write_all(piece)?;
            latch.check()
        })
    });
    written.inspect_err(|_| *latch.out.borrow_mut() = None)?;
    zip.finish().map_err(unwritable)?;
    latch.check()
}

fn damaged(how: impl std::fmt::Display) -> Error {
    error!(Runtime, "the file is damaged or truncated: {how}")
}

fn unreadable(error: ZipError) -> Error {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    match error {
        ZipError::Io(error) if !matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof) => {
            error.into()
        }
        error => damaged(format!("its list of records cannot be read ({error})")),
    }
}

/// Where a record's bytes lie. They are all inside the file.
#[derive(Clone, Copy)]
pub struct Record {
    pub start: u64,
    pub len: usize,
    checksum: u32,
}

pub struct Archive {
    source: BufReader<Box<dyn Source>>,
    records: HashMap<String, Record>,
    /// PyTorch can be told to write zero for every checksum.
    has_checksums: bool,
}

impl Archive {
    pub fn open(source: Box<dyn Source>) -> Result<Archive> {
        let mut source = BufReader::with_capacity(1024, source);
        let size = source.seek(SeekFrom::End(0))?;
        let mut zip = ZipArchive::new(source).map_err(unreadable)?;
        // A cut may leave, as the last list of records, one that is only the contents of a tensor.
        if zip.offset() != 0 || zip.has_duplicate_names() {
            return Err(damaged("its list of records is not that of this file"));
        }
        let (mut records, mut folder, mut total) = (HashMap::new(), None, 0u64);
        for index in 0..zip.len() {
            let entry = zip.by_index_raw(index).map_err(unreadable)?;
            let path = String::from_utf8_lossy(entry.name_raw());
            let Some((own, name)) = path.split_once('/').filter(|_| !entry.is_dir()) else { continue };
            if *folder.get_or_insert_with(|| own.to_owned()) != own {
                continue;
            }
            if entry.compression() != CompressionMethod::Stored || entry.encrypted() {
                let error = error!(
                    Runtime,
                    "the record {name:?} is compressed, encrypted or damaged, and cannot be read"
                );
                return Err(error.hint("unpack the file, and pack it again with `zip -0 -r`"));
            }
            let (start, len) = (entry.data_start().unwrap_or(size), entry.size());
            // The sum counts too, or records that overlap could ask for the file's size many times over.
            total = total.saturating_add(len);
            if len != entry.compressed_size() || start.saturating_add(len).max(total) > size {
                return Err(damaged(format!("it has no room for the {len} bytes of the record {name:?}")));
            }
            records.insert(name.to_owned(), Record { start, len: len as usize, checksum: entry.crc32() });
        }
        let has_checksums = records.values().any(|record| record.checksum != 0);
        Ok(Archive { source: zip.into_inner(), records, has_checksums })
    }

    /// Each record by its name within the folder.
    pub fn records(&self) -> &HashMap<String, Record> {
        &self.records
    }

    fn record(&self, name: &str) -> Result<Record> {
        self.records.get(name).copied().ok_or_else(|| damaged(format!("it has no record {name:?}")))
    }

    /// A record's bytes, once they have matched their checksum.
    pub fn read(&mut self, name: &str) -> Result<Storage> {
        let mut block = Block::new(self.record(name)?.len)?;
        self.stream(name, &mut block)?;
        Ok(Storage::owned(block))
    }

    /// As [`read`](Self::read), but keeps nothing.
    pub fn verify(&mut self, name: &str) -> Result<()> {
        self.stream(name, &mut Block::new(self.record(name)?.len.min(PIECE))?)
    }

    /// Reads a record through `room`, which is as long as all of it or as one piece.
    fn stream(&mut self, name: &str, room: &mut [u8]) -> Result<()> {
        let (record, mut checksum) = (self.record(name)?, crc32fast::Hasher::new());
        self.source.seek(SeekFrom::Start(record.start))?;
        for piece in pieces(0..record.len) {
            let start = piece.start % room.len();
            let room = &mut room[start..start + piece.len()];
            self.source.read_exact(room).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => damaged(format!("it ends inside the record {name:?}")),
                _ => error.into(),
            })?;
            checksum.update(room);
        }
        let intact = !self.has_checksums || checksum.finalize() == record.checksum;
        ensure!(intact, Runtime, "the file is damaged: the record {name:?} does not match its checksum");
        Ok(())
    }
}
