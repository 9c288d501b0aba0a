//! New tensors with one value throughout.

use davy_kernels::elementwise::fill;

use super::copy::spec_like;
use crate::Geometry;
use crate::prelude::*;
use crate::primitive::{Memory, Output};

#[derive(Serialize, Deserialize)]
struct Full {
    output: Output,
    device: Device,
    value: Scalar,
}

fn full(spec: Spec, device: Device, value: Scalar) -> Result<Tensor> {
    // Zeros cost nothing until they are touched.
    let memory = if value == Scalar::Int(0) { Memory::Zeroed } else { Memory::Stale };
    apply(Full { output: Output { memory, ..spec.checked()? }, device, value }, &[])
}

#[typetag::serde(name = "full")]
impl Primitive for Full {
    fn name(&self) -> &'static str {
        "full"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        ensure_suited(inputs, inputs.is_empty() && self.output.memory != Memory::Shared)?;
        self.value.check_fits(self.output.dtype)?;
        Spec::from(self.output.clone()).only()
    }

    fn device(&self) -> Option<Device> {
        Some(self.device)
    }

    fn cpu(&self, _: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        if self.output.memory != Memory::Zeroed {
            fill(&mut outputs[0], self.value.constant(self.output.dtype));
        }
        Ok(())
    }

    fn without_numbers(&self, numbers: &mut Vec<Scalar>) -> Option<Box<dyn Primitive>> {
        (self.output.memory != Memory::Zeroed).then(|| {
            numbers.push(self.value.rounded(self.output.dtype));
            Box::new(Full { output: self.output.clone(), value: 0.into(), ..*self }) as _
        })
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        call.numbers.first().copied().unwrap_or_else(|| call.builder.constant(call.dtype(), 0)).only()
    }
}

/// A size as an integer tensor with no dimensions.
#[derive(Serialize, Deserialize)]
struct OfSize {
    size: Dim,
    device: Device,
}

#[typetag::serde(name = "of_size")]
impl Primitive for OfSize {
    fn name(&self) -> &'static str {
        "of_size"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [] = operands(inputs)?;
        Spec::new(DType::Int64, Shape::new()).only()
    }

    fn device(&self) -> Option<Device> {
        Some(self.device)
    }

    fn cpu(&self, _: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        outputs[0].data()[0] = self.size.known()?;
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        call.builder.size(&self.size).only()
    }
}

#[ops]
impl Tensor {
    /// A tensor with every element `fill_value`.
    #[op(function, out)]
    fn full(size: &[Dim], fill_value: Scalar, options: Options) -> Result<Tensor> {
        let spec = Spec::new(options.dtype.unwrap_or(fill_value.dtype()), size);
        full(spec, options.device(), fill_value)
    }

    /// A tensor with every element a size that is symbolic.
    #[op(function, hidden, name = "full")]
    fn full_of_size(size: &[Dim], fill_value: Dim, options: Options) -> Result<Tensor> {
        let value = Tensor::of_size(fill_value, options.device())?;
        Tensor::zeros_with(size, options.or_dtype(DType::Int64))?.copy_(&value)
    }

    /// A tensor of zeros.
    #[op(function, out)]
    fn zeros(size: &[Dim], options: Options) -> Result<Tensor> {
        Tensor::full_with(size, 0, options.or_dtype(options.dtype()))
    }

    /// A tensor of ones.
    #[op(function, out)]
    fn ones(size: &[Dim], options: Options) -> Result<Tensor> {
        Tensor::full_with(size, 1, options.or_dtype(options.dtype()))
    }

    /// A tensor to be filled later. It starts as zeros.
    #[op(function, out)]
    fn empty(
        size: &[Dim],
        options: Options,
        #[keyword] memory_format: Option<MemoryFormat>,
    ) -> Result<Tensor> {
        let order = memory_format.map(|format| format.order(size.len())).transpose()?;
        let spec = order.iter().fold(Spec::new(options.dtype(), size), |spec, order| spec.ordered(order));
        full(spec, options.device(), 0.into())
    }

    /// A tensor with the given strides, to be filled later. It starts as zeros.
    #[op(function)]
    fn empty_strided(size: &[Dim], stride: &[Dim], options: Options) -> Result<Tensor> {
        ensure!(
            size.len() == stride.len(),
            Runtime,
            "the sizes {size:?} and strides {stride:?} differ in length"
        );
        let geometry = Geometry { shape: size.into(), strides: stride.into(), offset: 0.into() };
        full(Spec::view(options.dtype(), &geometry), options.device(), 0.into())
    }

    /// A tensor with no dimensions.
    #[op(function)]
    fn scalar_tensor(s: Scalar, options: Options) -> Result<Tensor> {
        Tensor::full_with(&[], s, options.or_dtype(options.dtype()))
    }

    /// A tensor like this one with every element `fill_value`.
    #[op(function)]
    fn full_like(
        &self,
        fill_value: Scalar,
        options: Options,
        #[keyword] memory_format: Option<MemoryFormat>,
    ) -> Result<Tensor> {
        let options = options.or_like(self);
        let spec = spec_like(self, options.dtype(), memory_format.unwrap_or(MemoryFormat::Preserve))?;
        full(spec, options.device(), fill_value)
    }

    /// Zeros like this tensor.
    #[op(function, alias = "empty_like")]
    fn zeros_like(&self, options: Options, #[keyword] memory_format: Option<MemoryFormat>) -> Result<Tensor> {
        self.full_like_with(0, options, memory_format)
    }

    /// Ones like this tensor.
    #[op(function)]
    fn ones_like(&self, options: Options, #[keyword] memory_format: Option<MemoryFormat>) -> Result<Tensor> {
        self.full_like_with(1, options, memory_format)
    }

    /// A tensor of this type and device with every element `fill_value`.
    #[op(method)]
    fn new_full(&self, size: &[Dim], fill_value: Scalar, options: Options) -> Result<Tensor> {
        Tensor::full_with(size, fill_value, options.or_like(self))
    }

    /// Zeros of this type and device.
    #[op(method, alias = "new_empty")]
    fn new_zeros(&self, size: &[Dim], options: Options) -> Result<Tensor> {
        self.new_full_with(size, 0, options)
    }

    /// Ones of this type and device.
    #[op(method)]
    fn new_ones(&self, size: &[Dim], options: Options) -> Result<Tensor> {
        self.new_full_with(size, 1, options)
    }

    /// A tensor of this type and device with the given strides.
    #[op(method)]
    fn new_empty_strided(&self, size: &[Dim], stride: &[Dim], options: Options) -> Result<Tensor> {
        Tensor::empty_strided_with(size, stride, options.or_like(self))
    }

    /// A size, which may be symbolic, as an integer tensor with no dimensions.
    #[op(hidden)]
    fn of_size(size: Dim, device: Device) -> Result<Tensor> {
        apply(OfSize { size, device }, &[])
    }
}
