//! Ops that change a tensor's own shape or storage.

use crate::Geometry;
use crate::prelude::*;

#[ops]
impl Tensor {
    /// Gives this tensor another shape, contiguous from its offset. The storage grows if it must.
    #[op(method)]
    fn resize_(&mut self, size: &[Dim], #[keyword] memory_format: Option<MemoryFormat>) -> Result<Tensor> {
        if self.shape() == size && memory_format.is_none() {
            return Ok(self.clone());
        }
        ensure!(!self.requires_grad(), Runtime, "a tensor that requires gradients cannot be resized");
        let wanted = Tensor::empty_with(size, Options::new(self.dtype(), Device::Meta), memory_format)?;
        let geometry = Geometry { offset: self.geometry().offset, ..wanted.geometry() };
        // A program's buffers have fixed sizes, but nothing is lost when an empty tensor gets a new one.
        if crate::capture::is_tracing() && self.numel() == 0 {
            self.set_data(&Tensor::empty_with(size, self.options(), memory_format)?)?;
            return Ok(self.clone());
        }
        if wanted.numel() != 0 {
            self.storage().grow((geometry.end() * self.dtype().size()).known()? as usize)?;
        }
        self.become_view(&self.restrided(self.dtype(), geometry)?)
    }

    /// Gives this tensor the shape of `the_template`.
    #[op(function, method)]
    fn resize_as_(
        &mut self,
        the_template: &Tensor,
        #[keyword] memory_format: Option<MemoryFormat>,
    ) -> Result<Tensor> {
        self.resize_with_(the_template.shape(), memory_format)
    }

    /// Makes this tensor share the elements of `source`, or with no source have none.
    #[op(method)]
    fn set_(&mut self, source: Option<&Tensor>) -> Result<Tensor> {
        let source = source.cloned().map_or_else(|| self.new_zeros(shape![0]), Ok)?;
        ensure!(
            source.dtype() == self.dtype(),
            Runtime,
            "the source must be {}, not {}",
            self.dtype(),
            source.dtype()
        );
        let tracked = self.is_tracked() || source.is_tracked();
        ensure!(!tracked, Runtime, "gradients cannot flow through this op, but an argument requires them");
        self.set_data(&source)?;
        Ok(self.clone())
    }

    /// `as_strided`, on this tensor itself.
    #[op(function, method)]
    fn as_strided_(&mut self, size: &[Dim], stride: &[Dim], storage_offset: Option<Dim>) -> Result<Tensor> {
        self.become_view(&self.as_strided_with(size, stride, storage_offset)?)
    }

    /// `squeeze`, on this tensor itself.
    #[op(method)]
    fn squeeze_(&mut self, dim: Option<&[i64]>) -> Result<Tensor> {
        self.become_view(&self.squeeze_with(dim)?)
    }

    /// `unsqueeze`, on this tensor itself.
    #[op(method)]
    fn unsqueeze_(&mut self, dim: i64) -> Result<Tensor> {
        self.become_view(&self.unsqueeze(dim)?)
    }

    /// `transpose`, on this tensor itself.
    #[op(method, alias = "swapaxes_", alias = "swapdims_")]
    fn transpose_(&mut self, dim0: i64, dim1: i64) -> Result<Tensor> {
        self.become_view(&self.transpose(dim0, dim1)?)
    }

    /// `t`, on this tensor itself.
    #[op(method)]
    fn t_(&mut self) -> Result<Tensor> {
        self.become_view(&self.t()?)
    }
}
