//! Programs in files. `docs/program-files.md` describes the format.

mod container;
mod validate;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::io::{Cursor, Read, Seek, Write};
use std::path::Path;

use davy_core::{Error, ErrorKind, Result, ensure, error, host};
use davy_io::checkpoint::atomic;
use davy_io::checkpoint::safetensors::{Label, stored_type};
use davy_kernels::memory::OutOfMemory;
use safetensors::Dtype;
use serde::{Deserialize, Serialize};

use super::run::{bytes_of, directly};
use super::{Held, Program, State};

/// Texts that the user keeps beside a program, by name.
pub type ExtraFiles = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document<P> {
    /// The name of the tensor that has the bytes of each held buffer.
    tensors: Vec<String>,
    extra_files: ExtraFiles,
    program: P,
}

/// The state's own name, type and shape, if that describes all these bytes, in order.
fn label_of(State { name, tensor, .. }: &State, bytes: usize) -> Option<Label> {
    let layout = tensor.placement.static_layout()?;
    let whole = layout.is_contiguous() && layout.numel().checked_mul(tensor.dtype.size()) == Some(bytes);
    let free = !name.starts_with('#') && name != "__metadata__";
    let label = Label { name: name.clone(), dtype: stored_type(tensor.dtype)?, shape: layout.sizes().into() };
    (whole && free).then_some(label)
}

/// Whatever a check refuses, it is the file that has the wrong value.
fn invalid(error: impl std::fmt::Display) -> Error {
    error!(Value, "the file's program is invalid: {error}")
}

impl Program {
    /// Writes the file under another name first, so that `path` has either all of it or what it had before.
    pub fn save(&self, path: &Path, extra_files: ExtraFiles) -> Result<()> {
        if atomic::is_special(path) {
            // The header is written last, which needs a file that can seek.
            let bytes = self.to_bytes(extra_files)?;
            return host::detached(|| Ok(fs::write(path, bytes)?));
        }
        directly(|| atomic::replace(path, |out| self.write(out, extra_files)))
    }

    /// The contents of the file.
    pub fn to_bytes(&self, extra_files: ExtraFiles) -> Result<Vec<u8>> {
        let size = self.held.iter().map(|held| Ok(held.storage()?.nbytes())).sum::<Result<usize>>()?;
        let mut out = Cursor::new(Vec::new());
        out.get_mut().try_reserve(size + (1 << 20)).map_err(|_| OutOfMemory(size))?;
        directly(|| self.write(&mut out, extra_files))?;
        Ok(out.into_inner())
    }

    /// Reads a whole file, and checks all that running it relies on.
    pub fn load(source: &mut (impl Read + Seek + Send)) -> Result<(Program, ExtraFiles)> {
        host::detached(|| {
            let (document, mut stored) = container::read(source)?;
            let Document::<Program> { tensors, extra_files, mut program } =
                serde_json::from_str(&document).map_err(invalid)?;
            let mut labels = Vec::new();
            for (held, name) in program.held.iter_mut().zip(&tensors) {
                let (label, storage) =
                    stored.remove(name).ok_or_else(|| invalid(format!("no tensor is called '{name}'")))?;
                held.storage = Some(storage);
                labels.push(label);
            }
            if !stored.is_empty() || labels != program.labels().map_err(invalid)? {
                return Err(invalid("its tensors differ from those in the header"));
            }
            program.validate().map_err(|error| {
                if error.kind() == ErrorKind::OutOfMemory { error } else { invalid(error) }
            })?;
            Ok((program, extra_files))
        })
    }

    fn write(&self, out: &mut (impl Write + Seek + Send), extra_files: ExtraFiles) -> Result<()> {
        for node in &self.nodes {
            let name = node.op.name();
            ensure!(
                !node.op.has_own_generator(),
                NotImplemented,
                "{name} draws from its own generator, which cannot be saved"
            );
        }
        let labels = self.labels()?;
        let tensors = labels.iter().map(|label| label.name.clone()).collect();
        let document = serde_json::to_string(&Document { tensors, extra_files, program: self })
            .map_err(|error| error!(Runtime, "the program cannot be written: {error}"))?;
        let bytes = self.held.iter().map(|held| bytes_of(held.storage()?)).collect::<Result<Vec<_>>>()?;
        container::write(out, &document, labels.into_iter().zip(bytes).collect())
    }

    /// How each held buffer appears to other readers of safetensors.
    fn labels(&self) -> Result<Vec<Label>> {
        let first_state: HashMap<_, _> =
            self.state.iter().rev().map(|state| (state.tensor.value, state)).collect();
        let mut taken = HashSet::new();
        let label = |held: &Held| {
            let bytes = held.storage()?.nbytes();
            let own = first_state.get(&held.first).and_then(|state| label_of(state, bytes));
            let raw = || Label { name: format!("#{}", held.first), dtype: Dtype::U8, shape: vec![bytes] };
            Ok(own.filter(|label| taken.insert(label.name.clone())).unwrap_or_else(raw))
        };
        self.held.iter().map(label).collect()
    }
}
