//! Makes program files that pass the checks of the container, as `docs/program-files.md` describes it.

use davy_core::graph::{Node, Ref};
use davy_core::storage::Storage;
use serde_json::{Value, json};

/// The header of a file, and the tensors' bytes.
pub fn split(file: &[u8]) -> Option<(Value, &[u8])> {
    let (length, rest) = file.split_first_chunk()?;
    let (header, tensors) = rest.split_at_checked(usize::from_le_bytes(*length))?;
    Some((serde_json::from_slice(header).ok()?, tensors))
}

/// The file with this document and the right checksum.
pub fn sealed(mut header: Value, document: &str, tensors: &[u8]) -> Option<Vec<u8>> {
    let place = |entry: &Value| serde_json::from_value::<[usize; 2]>(entry.get("data_offsets")?.clone()).ok();
    let mut places =
        Vec::from_iter(header.as_object()?.iter().filter_map(|(name, entry)| Some((place(entry)?, name))));
    places.sort();
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(document.as_bytes());
    for ([start, end], name) in places.into_iter().filter(|([start, end], _)| start < end) {
        checksum.update(name.as_bytes());
        checksum.update(tensors.get(start..end)?);
    }
    let checksum = format!("{:08x}", checksum.finalize());
    header["__metadata__"] =
        json!({"format": "davy.program", "version": "1", "checksum": checksum, "document": document});
    let header = header.to_string();
    Some([&header.len().to_le_bytes(), header.as_bytes(), tensors].concat())
}

/// A file of this one node, whose inputs are the program's and whose outputs are what its shape rule says.
/// So whatever a rule accepts gets to its kernel.
pub fn around(mut node: Node) -> Option<Vec<u8>> {
    let (count, mut inputs) = (node.inputs.len(), Vec::new());
    let tensors = Vec::from_iter(node.inputs.iter().map(|input| input.tensor(Storage::meta(usize::MAX))));
    let layouts = tensors.iter().map(|tensor| tensor.layout().ok()).collect::<Option<Vec<_>>>()?;
    let specs = (!node.op.is_view()).then(|| node.op.infer(&Vec::from_iter(&tensors)).ok())??;
    node.outputs.clear();
    for (index, spec) in specs.into_iter().enumerate() {
        let output = spec.checked().ok()?;
        let fresh = Ref { value: 0, dtype: output.dtype, placement: output.placement };
        let like = node.inputs.get(index).filter(|_| node.updates).cloned();
        node.outputs.push(Ref { value: count + index, ..like.unwrap_or(fresh) });
    }
    for (value, (input, layout)) in node.inputs.iter_mut().zip(layouts).enumerate() {
        input.value = value;
        let placement = json!({"shape": [layout.offset() + layout.extent()], "strides": [1], "offset": 0});
        let last = node.outputs.get(value).filter(|_| node.updates).map_or(value, |output| output.value);
        let first = json!({"value": value, "dtype": input.dtype, "placement": placement});
        inputs.push(json!({"name": value.to_string(), "first": first, "last": last}));
    }
    let program = json!({
        "nodes": [node], "value_count": count + node.outputs.len(), "inputs": inputs, "outputs": node.outputs,
        "held": [], "state": [], "symbols": [], "conditions": [], "sizes": [], "names": {}, "signature": "",
    });
    sealed(json!({}), &json!({"tensors": [], "extra_files": {}, "program": program}).to_string(), &[])
}
