//! Recognises images whose channels are innermost in memory, so that results can lie alike.

use crate::{MemoryFormat, Result, Tensor};

#[doc(hidden)]
impl Tensor {
    /// The channels-last format that this tensor's dimensions nest as, gaps or not. Where sizes of 1
    /// make it contiguous too, the strides of those dimensions decide.
    #[inline]
    pub fn channels_last_format(&self) -> Option<MemoryFormat> {
        let format = match self.dim() {
            4 => MemoryFormat::ChannelsLast,
            5 => MemoryFormat::ChannelsLast3d,
            _ => return None,
        };
        let layout = self.placement().typical_layout()?;
        let (sizes, strides) = (layout.sizes(), layout.strides());
        let widen =
            |span: usize, dim: usize| (strides[dim] >= span).then(|| strides[dim].saturating_mul(sizes[dim]));
        let sample = [1].into_iter().chain((2..sizes.len()).rev()).try_fold(1, widen)?;
        (layout.numel() > 0 && sample > strides[1] && strides[0] >= sample).then_some(format)
    }

    /// This result of an op on `sources`, with the channels last if one of them has them so.
    #[inline]
    pub fn laid_out_like(self, sources: &[&Tensor]) -> Result<Tensor> {
        let mut alike = sources.iter().filter(|source| source.dim() == self.dim());
        match alike.find_map(|source| source.channels_last_format()) {
            Some(format) => self.to_with(None, None, false, false, Some(format)),
            None => Ok(self),
        }
    }
}
