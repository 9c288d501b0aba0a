//! The arrays that stand for the versions of buffers.

use std::collections::HashMap;

use davy_core::Geometry;
use davy_core::graph::Ref;
use davy_core::prelude::*;

struct Version<'a> {
    /// All its elements in the order of their addresses.
    flat: Array<'a>,
    /// Ways of seeing it that have an array already. Most values are read just as they were written.
    views: Vec<(Ref, Array<'a>)>,
}

#[derive(Default)]
pub struct Memory<'a>(HashMap<usize, Version<'a>>);

impl<'a> Memory<'a> {
    fn version(&mut self, value: usize) -> Result<&mut Version<'a>> {
        self.0.get_mut(&value).ok_or_else(|| error!(Runtime, "value {value} is read before it is made"))
    }

    /// Takes a buffer from outside, whose elements lie in row-major order.
    pub fn supply(&mut self, value: usize, array: Array<'a>) {
        self.0.insert(value, Version { flat: array.flat(), views: Vec::new() });
    }

    pub fn flat(&mut self, value: usize) -> Result<Array<'a>> {
        Ok(self.version(value)?.flat)
    }

    pub fn read(&mut self, reference: &Ref) -> Result<Array<'a>> {
        let version = self.version(reference.value)?;
        if let Some((_, array)) = version.views.iter().find(|(known, _)| known.looks_like(reference)) {
            return Ok(*array);
        }
        let array = version.flat.reinterpret(reference.dtype).view(&reference.placement);
        version.views.push((reference.clone(), array));
        Ok(array)
    }

    /// As [`read`](Self::read), from `offset` in place of the reference's own.
    pub fn read_at(&mut self, reference: &Ref, offset: Array<'a>) -> Result<Array<'a>> {
        let flat = self.flat(reference.value)?.reinterpret(reference.dtype);
        let (part, geometry) = spanned(flat, reference, offset)?;
        Ok(part.view(&geometry))
    }

    /// Makes a new buffer that shows `array` through `output`.
    pub fn create(&mut self, output: &Ref, array: Array<'a>) {
        let geometry = &output.placement;
        let flat = if array.numel() == 0 {
            array.flat()
        } else if geometry.is_packed() {
            array.in_memory_order(geometry)
        } else {
            array.builder.full(output.dtype, &[geometry.end().max(0)], 0).with_view(geometry, array)
        };
        self.0.insert(output.value, Version { flat, views: vec![(output.clone(), array)] });
    }

    /// Makes the version after `old`, which differs where `output` lies. `offset` takes the place of its own.
    pub fn write(
        &mut self,
        old: usize,
        output: &Ref,
        offset: Option<Array<'a>>,
        array: Array<'a>,
    ) -> Result<()> {
        let before = self.flat(old)?;
        // As bools, the bytes beside the view would lose their values.
        let is_byte = output.dtype == DType::Bool && before.dtype() != DType::Bool;
        let new = if is_byte { array.to(DType::UInt8) } else { array };
        let elements = before.reinterpret(new.dtype());
        let (written, views) = match offset {
            Some(offset) => {
                let (part, geometry) = spanned(elements, output, offset)?;
                (elements.update(0, offset, part.with_view(&geometry, new)), Vec::new())
            }
            None => (elements.with_view(&output.placement, new), vec![(output.clone(), array)]),
        };
        let flat = written.reinterpret(before.dtype()).narrow(0, 0, before.numel());
        self.0.insert(output.value, Version { flat, views });
        Ok(())
    }
}

/// The stretch of `flat` that a view spans if it starts at `offset`, and the view within that.
fn spanned<'a>(flat: Array<'a>, reference: &Ref, offset: Array<'a>) -> Result<(Array<'a>, Geometry)> {
    let geometry = Geometry { offset: 0.into(), ..(*reference.placement).clone() };
    let len = if Dim::product(&geometry.shape) == 0 { 0 } else { geometry.end().known()? };
    Ok((flat.window(0, offset, len as usize), geometry))
}
