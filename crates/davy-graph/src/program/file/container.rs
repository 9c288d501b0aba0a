//! A safetensors file with a versioned, checksummed document in its metadata.

use std::collections::HashMap;
use std::io::{Read, Seek, Write};

use davy_core::storage::Storage;
use davy_core::{Result, Tensor, bail, ensure, error};
use davy_io::checkpoint::safetensors::{self as format, Label, Wanted};
use davy_kernels::memory::Block;
use safetensors::tensor::TensorInfo;

const FORMAT: &str = "davy.program";
const VERSION: u64 = 1;
const WANTED: Wanted =
    Wanted { name: "a davy program", instead_of_zip: "export the model again under davy, and save that" };

fn header(document: &str, tensors: &[(Label, Tensor)], checksum: u32) -> Result<Vec<u8>> {
    let (version, checksum) = (VERSION.to_string(), format!("{checksum:08x}"));
    let metadata =
        [("format", FORMAT), ("version", &version), ("checksum", &checksum), ("document", document)];
    format::header(tensors, &metadata.map(|(key, text)| (key.into(), text.into())).into())
}

/// Each tensor is a contiguous one of bytes.
pub fn write(
    out: &mut (impl Write + Seek + Send),
    document: &str,
    mut tensors: Vec<(Label, Tensor)>,
) -> Result<()> {
    format::arrange(&mut tensors);
    out.write_all(&header(document, &tensors, 0)?)?;
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(document.as_bytes());
    // An empty tensor has no place in the order, so it adds nothing to the checksum.
    for (label, bytes) in tensors.iter().filter(|(_, bytes)| bytes.numel() != 0) {
        checksum.update(label.name.as_bytes());
        // One lock covers both, so they agree even while another thread trains the model.
        bytes.read(|view| {
            checksum.update(view.data());
            Ok(out.write_all(view.data())?)
        })?;
    }
    out.rewind()?;
    Ok(out.write_all(&header(document, &tensors, checksum.finalize())?)?)
}

type ByName = HashMap<String, (Label, Storage)>;

/// The document, and the tensors.
pub fn read(source: &mut (impl Read + Seek)) -> Result<(String, ByName)> {
    let (header, rest) = format::read_header(source, &WANTED)?;
    let field =
        |key: &str| header.metadata().as_ref().and_then(|metadata| metadata.get(key)).map(String::as_str);
    if field("format") != Some(FORMAT) {
        let error = error!(Value, "the file is plain safetensors: it has tensors, but no program");
        return Err(error.hint("load them into a model, and export that"));
    }
    match field("version").and_then(|version| version.parse().ok()) {
        Some(VERSION) => {}
        Some(newer) if newer > VERSION => {
            let error = error!(
                Value,
                "the file has format version {newer}, which is newer than this davy's {VERSION}"
            );
            return Err(error.hint("upgrade davy"));
        }
        _ => bail!(Value, "the file's header is damaged: it names no known format version"),
    }

    let document = field("document").unwrap_or_default();
    let (mut tensors, mut checksum) = (HashMap::new(), crc32fast::Hasher::new());
    checksum.update(document.as_bytes());
    for (name, TensorInfo { dtype, shape, data_offsets: (start, end) }) in format::places(&header, rest)? {
        let mut block = Block::new(end - start)?;
        source.read_exact(&mut block)?;
        if !block.is_empty() {
            checksum.update(name.as_bytes());
            checksum.update(&block);
        }
        tensors.insert(
            name.clone(),
            (Label { name, dtype: *dtype, shape: shape.clone() }, Storage::owned(block)),
        );
    }
    let intact = field("checksum") == Some(&format!("{:08x}", checksum.finalize()));
    ensure!(intact, Value, "the file is damaged: its contents do not match its checksum");
    Ok((document.into(), tensors))
}
