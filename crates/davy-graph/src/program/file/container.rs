//! A safetensors file with a versioned, checksummed document in its metadata.

use std::collections::{BTreeMap, HashMap};
use std::io::{Read, Seek, SeekFrom, Write};

use davy_core::storage::Storage;
use davy_core::{Result, Tensor, bail, ensure, error};
use davy_kernels::memory::Block;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Serialize;

const FORMAT: &str = "davy.program";
const VERSION: u64 = 1;
/// The limit of safetensors itself.
const MAX_HEADER: u64 = 100_000_000;

/// What the header says of one tensor.
#[derive(PartialEq)]
pub struct Label {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
}

/// Its maps are sorted, so that one program always gives the same bytes.
#[derive(Serialize)]
struct Header<'a> {
    #[serde(rename = "__metadata__")]
    metadata: BTreeMap<&'static str, &'a str>,
    #[serde(flatten)]
    tensors: &'a BTreeMap<&'a str, TensorInfo>,
}

fn header(document: &str, tensors: &BTreeMap<&str, TensorInfo>, checksum: u32) -> Result<Vec<u8>> {
    let (version, checksum) = (VERSION.to_string(), format!("{checksum:08x}"));
    let metadata =
        [("format", FORMAT), ("version", &version), ("checksum", &checksum), ("document", document)];
    let header = Header { metadata: metadata.into(), tensors };
    let mut json = serde_json::to_vec(&header).map_err(|error| error!(Runtime, "{error}"))?;
    json.resize(json.len().next_multiple_of(8), b' ');
    let length = json.len() as u64;
    ensure!(length <= MAX_HEADER, Value, "the graph takes {length} bytes, but the limit is {MAX_HEADER}");
    Ok([&length.to_le_bytes(), &json[..]].concat())
}

/// Each tensor is a contiguous one of bytes.
pub fn write(
    out: &mut (impl Write + Seek + Send),
    document: &str,
    mut tensors: Vec<(Label, Tensor)>,
) -> Result<()> {
    // The widest come first, so that each is aligned.
    tensors.sort_by_key(|(label, _)| std::cmp::Reverse(label.dtype.bitsize()));
    let (mut places, mut end) = (BTreeMap::new(), 0);
    for (Label { name, dtype, shape }, bytes) in &tensors {
        let data_offsets = (end, end + bytes.layout()?.numel());
        end = data_offsets.1;
        places.insert(&name[..], TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets });
    }
    out.write_all(&header(document, &places, 0)?)?;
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
    Ok(out.write_all(&header(document, &places, checksum.finalize())?)?)
}

/// The header, and the number of bytes after it.
fn read_header(source: &mut (impl Read + Seek)) -> Result<(Metadata, u64)> {
    let (size, mut start) = (source.seek(SeekFrom::End(0))?, Vec::new());
    source.rewind()?;
    source.by_ref().take(size.min(9)).read_to_end(&mut start)?;
    let length = match start[..] {
        [] => bail!(Value, "the file is empty"),
        [ref length @ .., b'{'] if length.len() == 8 => {
            u64::from_le_bytes(std::array::from_fn(|byte| length[byte]))
        }
        [b'P', b'K', 3, 4, ..] => {
            let error = error!(
                Value,
                "the file is a zip archive, as PyTorch's .pt2 and .pt files are, not a davy program"
            );
            return Err(error.hint("export the model again under davy, and save that"));
        }
        _ if size < 9 => bail!(Value, "the file is truncated: it has only {size} bytes"),
        _ => bail!(Value, "the file is not a davy program: it starts with \"{}\"", start.escape_ascii()),
    };
    ensure!(
        length <= MAX_HEADER,
        Value,
        "the file's header claims {length} bytes, but the limit is {MAX_HEADER}"
    );
    let Some(rest) = (size - 8).checked_sub(length) else {
        bail!(Value, "the file is truncated: it has {size} bytes, but its header alone needs {}", length + 8);
    };
    let mut json = vec![0; length as usize];
    source.seek(SeekFrom::Start(8))?;
    source.read_exact(&mut json)?;
    let header = serde_json::from_slice(&json)
        .map_err(|error| error!(Value, "the file's header is damaged: {error}"))?;
    Ok((header, rest))
}

type ByName = HashMap<String, (Label, Storage)>;

/// The document, and the tensors.
pub fn read(source: &mut (impl Read + Seek)) -> Result<(String, ByName)> {
    let (header, rest) = read_header(source)?;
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
    let needed = header.data_len() as u64;
    ensure!(needed <= rest, Value, "the file is truncated: its last {} bytes are missing", needed - rest);
    ensure!(needed == rest, Value, "the file has {} stray bytes after its last tensor", rest - needed);

    let document = field("document").unwrap_or_default();
    let (mut tensors, mut checksum) = (HashMap::new(), crc32fast::Hasher::new());
    checksum.update(document.as_bytes());
    let mut places = Vec::from_iter(header.tensors());
    places.sort_by_key(|(_, place)| place.data_offsets);
    for (name, TensorInfo { dtype, shape, data_offsets: (start, end) }) in places {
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
