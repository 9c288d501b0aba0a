//! Copies and conversions.

use davy_kernels::copy::copy;
use davy_kernels::elementwise::fill;

use crate::prelude::*;

names!(
    enum Name {
        Clone = "clone",
        ToCopy = "to_copy",
    }
);

/// A copy in another type, order or device.
#[derive(Serialize, Deserialize)]
struct Convert {
    dtype: DType,
    device: Device,
    format: MemoryFormat,
    name: Name,
}

/// The spec of a tensor shaped as `like`, and laid out as `format` says.
pub(super) fn spec_like(like: &Tensor, dtype: DType, format: MemoryFormat) -> Result<Spec> {
    let spec = Spec::shaped_as(dtype, like);
    Ok(match format {
        MemoryFormat::Contiguous => spec,
        MemoryFormat::Preserve if like.channels_last_format().is_some() => spec.channels_last(),
        MemoryFormat::Preserve => spec.ordered_like(&[like]),
        _ => spec.ordered(&format.order(like.dim())?),
    })
}

#[typetag::serde(name = "convert")]
impl Primitive for Convert {
    fn name(&self) -> &'static str {
        self.name.text()
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [input] = operands(inputs)?;
        spec_like(input, self.dtype, self.format)?.only()
    }

    fn device(&self) -> Option<Device> {
        Some(self.device)
    }

    fn tiling(&self, ranks: &[usize]) -> Option<Tiling> {
        Tiling::leading(ranks[0], ranks)
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        copy(&mut outputs[0], inputs[0]);
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        call.inputs[0].only()
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        call.each(|_| Ok(call.grad().clone()))
    }
}

/// Overwrites the first input with the second, or with a number.
#[derive(Serialize, Deserialize)]
struct Assign {
    number: Option<Scalar>,
    device: Device,
}

#[typetag::serde(name = "assign")]
impl Primitive for Assign {
    fn name(&self) -> &'static str {
        if self.number.is_some() { "fill" } else { "copy" }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        ensure_suited(inputs, inputs.len() == 1 + usize::from(self.number.is_none()))?;
        let target = inputs[0];
        self.number.iter().try_for_each(|number| number.check_fits(target.dtype()))?;
        let shape =
            inputs.get(1).map(|source| broadcast_shapes(target.shape(), source.shape())).transpose()?;
        Spec::new(target.dtype(), shape.unwrap_or_else(|| target.shape().into())).only()
    }

    fn device(&self) -> Option<Device> {
        Some(self.device)
    }

    fn cpu_in_place(&self, targets: &mut [ViewMut], rest: &[View]) -> Result<()> {
        let target = &mut targets[0];
        match self.number {
            Some(number) => fill(target, number.constant(target.dtype())),
            None => copy(target, rest[0]),
        }
        Ok(())
    }

    fn writes_expanded(&self) -> bool {
        self.number.is_some()
    }

    fn without_numbers(&self, numbers: &mut Vec<Scalar>) -> Option<Box<dyn Primitive>> {
        numbers.push(self.number?);
        Some(Box::new(Assign { number: Some(0.into()), ..*self }))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        call.numbers.first().unwrap_or_else(|| &call.inputs[1]).only()
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        call.each(|input| if input == 0 { call.zeros(0) } else { Ok(call.grad().clone()) })
    }
}

#[ops]
impl Tensor {
    /// A copy in new memory, through which gradients flow.
    #[op(function, method, name = "clone")]
    fn copy(&self, #[keyword] memory_format: Option<MemoryFormat>) -> Result<Tensor> {
        let format = memory_format.unwrap_or(MemoryFormat::Preserve);
        apply(Convert { dtype: self.dtype(), device: self.device(), format, name: Name::Clone }, &[self])
    }

    /// This tensor if it lies in the given order, and otherwise a copy that does.
    #[op(method)]
    fn contiguous(&self, #[keyword] memory_format: Option<MemoryFormat>) -> Result<Tensor> {
        let format = memory_format.unwrap_or(MemoryFormat::Contiguous);
        if self.lies_as_with(Some(format))? { Ok(self.clone()) } else { self.copy_with(Some(format)) }
    }

    /// Whether the elements lie in the given order with no gaps.
    #[op(method, name = "is_contiguous")]
    fn lies_as(&self, #[keyword] memory_format: Option<MemoryFormat>) -> Result<bool> {
        let Some(format @ (MemoryFormat::ChannelsLast | MemoryFormat::ChannelsLast3d)) = memory_format else {
            return Ok(self.is_contiguous());
        };
        let Ok(order) = format.order(self.dim()) else { return Ok(false) };
        let (own, wanted) = (self.geometry(), crate::Geometry::ordered(&order, self.shape().into()));
        Ok((0..self.dim()).all(|dim| own.shape[dim] == 1 || own.strides[dim] == wanted.strides[dim]))
    }

    /// This tensor on another device or in another type; the tensor itself if nothing changes.
    /// The source is read before it returns, whatever `non_blocking` says.
    #[op(method)]
    fn to(
        &self,
        device: Option<Device>,
        dtype: Option<DType>,
        #[default(false)]
        #[name("non_blocking")]
        _non_blocking: bool,
        #[default(false)] copy: bool,
        #[keyword] memory_format: Option<MemoryFormat>,
    ) -> Result<Tensor> {
        let (dtype, device) = (dtype.unwrap_or(self.dtype()), device.unwrap_or(self.device()));
        let format = memory_format.unwrap_or(MemoryFormat::Preserve);
        // Sizes of 1 let a tensor lie in two formats, but later ops follow the one that its strides name.
        let named = || self.channels_last_format().unwrap_or(MemoryFormat::Contiguous);
        let ordered =
            format == MemoryFormat::Preserve || (self.lies_as_with(Some(format))? && named() == format);
        if !copy && ordered && (dtype, device) == (self.dtype(), self.device()) {
            return Ok(self.clone());
        }
        apply(Convert { dtype, device, format, name: Name::ToCopy }, &[self])
    }

    /// This tensor in another type; the tensor itself if it has that type.
    #[op(method, name = "to")]
    fn to_dtype(
        &self,
        dtype: DType,
        #[default(false)] non_blocking: bool,
        #[default(false)] copy: bool,
        #[keyword] memory_format: Option<MemoryFormat>,
    ) -> Result<Tensor> {
        self.to_with(None, Some(dtype), non_blocking, copy, memory_format)
    }

    /// This tensor with the type and device of `other`.
    #[op(method, name = "to", alias = "type_as")]
    fn type_as(
        &self,
        other: &Tensor,
        #[default(false)] non_blocking: bool,
        #[default(false)] copy: bool,
        #[keyword] memory_format: Option<MemoryFormat>,
    ) -> Result<Tensor> {
        self.to_with(Some(other.device()), Some(other.dtype()), non_blocking, copy, memory_format)
    }

    /// Overwrites the elements with those of `other`, broadcast and converted.
    #[op(method)]
    fn copy_(
        &self,
        other: Operand,
        #[default(false)]
        #[name("non_blocking")]
        _non_blocking: bool,
    ) -> Result<Tensor> {
        let source = match other {
            Operand::Tensor(source) => source,
            Operand::Scalar(number) => return self.fill_(number.rounded(self.dtype())),
        };
        // `x[i] += y` ends by copying a view onto itself.
        let same_elements = source.storage().is(self.storage())
            && source.dtype() == self.dtype()
            && **source.placement() == **self.placement();
        if same_elements && !(self.is_tracked() || source.is_tracked()) {
            return Ok(self.clone());
        }
        apply_to(Dest::InPlace, Assign { number: None, device: self.device() }, &[self, source])
    }

    /// Sets every element to `value`.
    #[op(function, method)]
    fn fill_(&self, value: Operand) -> Result<Tensor> {
        let Some(tensor) = value.tensor() else {
            return apply_to(
                Dest::InPlace,
                Assign { number: value.scalar(), device: self.device() },
                &[self],
            );
        };
        ensure!(
            tensor.dim() == 0,
            Runtime,
            "the value must have no dimensions, but has shape {:?}",
            tensor.shape()
        );
        self.copy_(tensor)
    }

    /// A tensor like this one with every element `value`.
    #[op(function)]
    fn fill(&self, value: Operand) -> Result<Tensor> {
        self.copy()?.fill_(value)
    }

    /// Sets every element to zero.
    #[op(function, method)]
    fn zero_(&self) -> Result<Tensor> {
        self.fill_(0)
    }
}
