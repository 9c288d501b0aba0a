//! Named tensors in safetensors files, which Python's `davy.safetensors` and other frameworks read too.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Cursor};
use std::path::Path;

use davy_io::checkpoint::{atomic, safetensors};

use crate::{Error, Result, Tensor};

fn owned<'a>(tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>) -> Vec<(String, Tensor)> {
    tensors.into_iter().map(|(name, tensor)| (name.as_ref().to_owned(), tensor.clone())).collect()
}

fn reading<T>(op: &str, path: &Path, read: fn(&mut BufReader<File>) -> Result<T>) -> Result<T> {
    let found = File::open(path).map_err(Error::from).and_then(|file| read(&mut BufReader::new(file)));
    found.map_err(|error| error.within(path.display()).in_op(op))
}

/// Writes tensors of any strides, and texts to keep with them. If that fails, `path` keeps what it had.
pub fn save_file<'a>(
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    path: impl AsRef<Path>,
    metadata: &BTreeMap<String, String>,
) -> Result<()> {
    let path = path.as_ref();
    atomic::replace(path, |out| safetensors::write(out, owned(tensors), metadata))
        .map_err(|error| error.within(path.display()).in_op("save_file"))
}

/// The contents of the file that [`save_file`] would write.
pub fn save<'a>(
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    metadata: &BTreeMap<String, String>,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    safetensors::write(&mut bytes, owned(tensors), metadata).map_err(|error| error.in_op("save"))?;
    Ok(bytes)
}

/// Reads every tensor of a file.
pub fn load_file(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    reading("load_file", path.as_ref(), safetensors::read)
}

/// As [`load_file`], for a file's contents.
pub fn load(bytes: &[u8]) -> Result<BTreeMap<String, Tensor>> {
    safetensors::read(&mut Cursor::new(bytes)).map_err(|error| error.in_op("load"))
}

/// Reads the texts of a file, and none of its tensors.
pub fn load_metadata(path: impl AsRef<Path>) -> Result<BTreeMap<String, String>> {
    reading("load_metadata", path.as_ref(), safetensors::read_metadata)
}
