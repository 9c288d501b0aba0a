//! The safetensors format: the length of a JSON header, the header, and the tensors' bytes.

use std::collections::BTreeMap;
use std::io::{Read, Seek, SeekFrom, Write};

use davy_core::{DType, Dim, Geometry, Result, Tensor, bail, ensure, error};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::{read_storage, write_elements};

/// The limit of safetensors itself.
const MAX_HEADER: u64 = 100_000_000;
const METADATA: &str = "__metadata__";

pub type Texts = BTreeMap<String, String>;

/// What a header says of one tensor.
#[derive(PartialEq)]
pub struct Label {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
}

/// What the reader was after, for the message when the file is something else.
pub struct Wanted {
    pub name: &'static str,
    pub instead_of_zip: &'static str,
}

pub fn stored_type(dtype: DType) -> Option<Dtype> {
    Some(match dtype {
        DType::Bool => Dtype::BOOL,
        DType::UInt8 => Dtype::U8,
        DType::Int8 => Dtype::I8,
        DType::Int16 => Dtype::I16,
        DType::Int32 => Dtype::I32,
        DType::Int64 => Dtype::I64,
        DType::Float16 => Dtype::F16,
        DType::BFloat16 => Dtype::BF16,
        DType::Float32 => Dtype::F32,
        DType::Float64 => Dtype::F64,
        DType::Complex64 => Dtype::C64,
        _ => return None,
    })
}

/// Puts the widest first, so that each is aligned.
pub fn arrange(tensors: &mut [(Label, Tensor)]) {
    tensors.sort_by_key(|(label, _)| std::cmp::Reverse(label.dtype.bitsize()));
}

/// All that comes before the bytes of `tensors`. Its maps are sorted, so one input always gives one file.
pub fn header(tensors: &[(Label, Tensor)], metadata: &Texts) -> Result<Vec<u8>> {
    #[derive(serde::Serialize)]
    struct Header<'a> {
        #[serde(rename = "__metadata__", skip_serializing_if = "Option::is_none")]
        metadata: Option<&'a Texts>,
        #[serde(flatten)]
        places: BTreeMap<&'a str, TensorInfo>,
    }
    let (mut places, mut end) = (BTreeMap::new(), 0usize);
    for (Label { name, dtype, shape }, tensor) in tensors {
        let start = end;
        end = start.saturating_add(tensor.layout()?.numel().saturating_mul(tensor.dtype().size()));
        let place = TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets: (start, end) };
        ensure!(name != METADATA, Value, "the format keeps the name {METADATA:?} for itself");
        ensure!(places.insert(&name[..], place).is_none(), Value, "two tensors are called {name:?}");
    }
    let header = Header { metadata: (!metadata.is_empty()).then_some(metadata), places };
    let mut json = serde_json::to_vec(&header).map_err(|error| error!(Runtime, "{error}"))?;
    json.resize(json.len().next_multiple_of(8), b' ');
    let length = json.len() as u64;
    ensure!(length <= MAX_HEADER, Value, "the header takes {length} bytes, but the limit is {MAX_HEADER}");
    Ok([&length.to_le_bytes(), &json[..]].concat())
}

/// The header, and the number of bytes after it.
pub fn read_header(source: &mut (impl Read + Seek), wanted: &Wanted) -> Result<(Metadata, u64)> {
    let (size, mut start) = (source.seek(SeekFrom::End(0))?, Vec::new());
    source.rewind()?;
    source.by_ref().take(size.min(9)).read_to_end(&mut start)?;
    let name = wanted.name;
    let length = match start[..] {
        [] => bail!(Value, "the file is empty"),
        [ref length @ .., b'{'] if length.len() == 8 => {
            u64::from_le_bytes(std::array::from_fn(|byte| length[byte]))
        }
        [b'P', b'K', 3, 4, ..] => {
            let error =
                error!(Value, "the file is a zip archive, as PyTorch's .pt2 and .pt files are, not {name}");
            return Err(error.hint(wanted.instead_of_zip));
        }
        _ if size < 9 => bail!(Value, "the file is truncated: it has only {size} bytes"),
        _ => bail!(Value, "the file is not {name}: it starts with \"{}\"", start.escape_ascii()),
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

/// The tensors in the order of their bytes, which must fill the `rest` of the file exactly.
pub fn places(header: &Metadata, rest: u64) -> Result<Vec<(String, &TensorInfo)>> {
    let needed = header.data_len() as u64;
    ensure!(needed <= rest, Value, "the file is truncated: its last {} bytes are missing", needed - rest);
    ensure!(needed == rest, Value, "the file has {} stray bytes after its last tensor", rest - needed);
    let mut places = Vec::from_iter(header.tensors());
    places.sort_by(|(a, first), (b, second)| (first.data_offsets, a).cmp(&(second.data_offsets, b)));
    Ok(places)
}

/// Writes each tensor's own elements, whatever its strides and whatever it shares with others.
pub fn write(out: &mut dyn Write, tensors: Vec<(String, Tensor)>, metadata: &Texts) -> Result<()> {
    let label = |(name, tensor): (String, Tensor)| {
        let Some(dtype) = stored_type(tensor.dtype()) else {
            bail!(Value, "{name:?} is {}, which safetensors cannot hold", tensor.dtype());
        };
        Ok((Label { name, dtype, shape: tensor.layout()?.sizes().into() }, tensor))
    };
    let mut tensors = tensors.into_iter().map(label).collect::<Result<Vec<_>>>()?;
    arrange(&mut tensors);
    out.write_all(&header(&tensors, metadata)?)?;
    tensors.iter().try_for_each(|(label, tensor)| {
        write_elements(out, tensor).map_err(|error| error.within(format!("{:?}", label.name)))
    })
}

const PLAIN: Wanted = Wanted { name: "safetensors", instead_of_zip: "read it with Python's davy.load" };

/// The texts alone. No tensor is read.
pub fn read_metadata(source: &mut (impl Read + Seek)) -> Result<Texts> {
    let (header, rest) = read_header(source, &PLAIN)?;
    places(&header, rest)?;
    Ok(header.metadata().clone().into_iter().flatten().collect())
}

/// The tensors, each in memory of its own.
pub fn read(source: &mut (impl Read + Seek)) -> Result<BTreeMap<String, Tensor>> {
    let (header, rest) = read_header(source, &PLAIN)?;
    let load = |(name, place): (String, &TensorInfo)| {
        let Some(&dtype) = DType::ALL.iter().find(|&&own| stored_type(own) == Some(place.dtype)) else {
            bail!(NotImplemented, "{name:?} has the type {}, which davy lacks", place.dtype);
        };
        let storage = read_storage(source, place.data_offsets.1 - place.data_offsets.0)?;
        let geometry = Geometry::contiguous(place.shape.iter().map(|&size| Dim::from(size)).collect());
        let tensor = Tensor::from_storage(storage, dtype, geometry)
            .map_err(|error| error!(Value, "the file's header is damaged at {name:?}: {error}"))?;
        Ok((name, tensor))
    };
    places(&header, rest)?.into_iter().map(load).collect()
}
