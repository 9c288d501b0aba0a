//! Tensors in files. `docs/checkpoints.md` describes the formats.

pub mod archive;
pub mod atomic;
pub mod safetensors;

use std::io::{Read, Seek, Write};
use std::ops::Range;

use davy_core::storage::Storage;
use davy_core::{DType, Geometry, MemoryFormat, Result, Tensor, shape};
use davy_kernels::fork::delaying_fork;
use davy_kernels::memory::Block;

/// Bytes move in pieces of this size, which are still in the CPU's cache when they are summed.
const PIECE: usize = 1 << 20;

pub trait Source: Read + Seek + Send + Sync {}

impl<T: Read + Seek + Send + Sync> Source for T {}

fn pieces(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(PIECE).map(move |start| start..range.end.min(start + PIECE))
}

/// Gives `take` the bytes of a tensor's elements in row-major order. No lock is held while it runs, so it
/// may wait, or call the user's code.
fn for_each_piece(tensor: &Tensor, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let packed = match tensor.is_contiguous() {
        true => tensor.clone(),
        false => delaying_fork(|| tensor.detach().copy_with(Some(MemoryFormat::Contiguous)))?,
    };
    let (layout, width) = (packed.layout()?, packed.dtype().size());
    if layout.numel() == 0 {
        return Ok(());
    }
    let (first, len) = (layout.offset() * width, layout.numel() * width);
    let mut room = Block::new(len.min(PIECE))?;
    for piece in pieces(first..first + len) {
        let geometry =
            Geometry { offset: piece.start.into(), ..Geometry::contiguous(shape![piece.len()].into()) };
        let bytes = Tensor::from_storage(packed.storage().clone(), DType::UInt8, geometry)?;
        let room = &mut room[..piece.len()];
        delaying_fork(|| {
            bytes.read(|view| {
                room.copy_from_slice(view.data());
                Ok(())
            })
        })?;
        take(room)?;
    }
    Ok(())
}

/// Writes a tensor's elements in row-major order.
pub fn write_elements(out: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    for_each_piece(tensor, &mut |piece| Ok(out.write_all(piece)?))
}

/// The next `len` bytes. The caller has checked that the file has them.
pub fn read_storage(source: &mut dyn Read, len: usize) -> Result<Storage> {
    let mut block = Block::new(len)?;
    source.read_exact(&mut block)?;
    Ok(Storage::owned(block))
}
