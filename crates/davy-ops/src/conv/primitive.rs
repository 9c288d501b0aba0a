//! A convolution and its two gradients as one primitive, which makes it its own derivative.

use bytemuck::{cast_slice, cast_slice_mut};
use davy_core::prelude::*;
use davy_kernels::conv::{self, Axis, Geometry, Order, Orders, Pass};
use davy_kernels::layout::Layout;
use davy_kernels::simd::Level;

use super::PerAxis;
use crate::forms::windows;

/// Takes batched operands that agree with each other, and then perhaps a bias.
#[derive(Clone, Serialize, Deserialize)]
pub struct Convolution {
    pub pass: Pass,
    pub groups: usize,
    pub stride: PerAxis<usize>,
    /// At the start of each axis; that at the end follows from the sizes.
    pub padding: PerAxis<usize>,
    pub dilation: PerAxis<usize>,
    pub shape: Shape,
}

/// The pass that computes each of the input, the weight and the output.
const MAKERS: [Pass; 3] = [Pass::InputGradient, Pass::WeightGradient, Pass::Forward];

/// Which of the input, the weight and the output are the two operands and the result.
fn roles(pass: Pass) -> [usize; 3] {
    match pass {
        Pass::Forward => [0, 1, 2],
        Pass::InputGradient => [2, 1, 0],
        Pass::WeightGradient => [0, 2, 1],
    }
}

/// The tensor in one of the two orders that the kernels read, so that no later pass copies it again.
pub fn without_gaps(tensor: &Tensor) -> Result<Tensor> {
    let is_last = tensor.placement().typical_layout().is_some_and(|own| own.with_channels_last().is_some());
    if is_last { Ok(tensor.clone()) } else { tensor.contiguous() }
}

impl Convolution {
    fn suits(&self, inputs: &[&Tensor]) -> bool {
        let [first, second, bias @ ..] = inputs else { return false };
        let [input, weight, output] =
            roles(self.pass).map(|role| [first.shape(), second.shape(), &self.shape][role]);
        let rank = self.stride.len();
        let reaches = |at: usize| {
            let reach = (&output[2 + at] - 1) * self.stride[at] + (&weight[2 + at] - 1) * self.dilation[at];
            let padded = &input[2 + at] + self.padding[at] + self.padding[at];
            self.stride[at] > 0 && self.dilation[at] > 0 && ![reach, padded].contains(&Dim::Overflow)
        };
        (1..=3).contains(&rank)
            && [self.padding.len(), self.dilation.len()] == [rank; 2]
            && [input, weight, output].iter().all(|shape| shape.len() == rank + 2)
            && self.groups > 0
            && bias.len() <= 1
            && inputs.iter().all(|each| each.dtype() == first.dtype() && each.dtype() != DType::Bool)
            && input[0].require_eq(&output[0])
            && weight[0].modulo(self.groups).require_eq(0)
            && (self.shape.iter().any(|size| *size == 0)
                || input[1].require_eq(&weight[1] * self.groups)
                    && output[1].require_eq(&weight[0])
                    && bias.iter().all(|bias| bias.numel().require_eq(&self.shape[1])))
            && (0..rank).all(reaches)
    }

    fn geometry(&self, sizes: [&[usize]; 3], orders: [Order; 3]) -> Geometry {
        // Each order of the roles is its own inverse.
        let [input, weight, output] = roles(self.pass).map(|role| sizes[role]);
        let orders = roles(self.pass).map(|role| orders[role]);
        let orders = Orders { input: orders[0], weight: orders[1], output: orders[2] };
        let (rank, mut axes) = (self.stride.len(), [Axis::UNIT; 3]);
        for (at, axis) in axes[3 - rank..].iter_mut().enumerate() {
            let (stride, padding, dilation) = (self.stride[at], self.padding[at], self.dilation[at]);
            *axis = Axis {
                input: input[2 + at],
                output: output[2 + at],
                kernel: weight[2 + at],
                stride,
                padding,
                dilation,
            };
        }
        Geometry {
            batch: input[0],
            groups: self.groups,
            inputs: weight[1],
            outputs: weight[0] / self.groups,
            axes,
            orders,
        }
    }

    fn run<T: Element>(&self, inputs: &[View], result: &mut ViewMut, finish: Option<&Finish>) -> Result<()> {
        let layouts = [&*inputs[0], &*inputs[1], result.layout()];
        let turned = layouts.map(|layout| layout.with_channels_last().filter(|_| T::DTYPE.is_float()));
        let order = |at: usize| if turned[at].is_some() { Order::ChannelsLast } else { Order::ChannelsFirst };
        let geometry = self.geometry(layouts.map(Layout::sizes), [0, 1, 2].map(order));
        let lying = |at: usize| turned[at].as_ref().unwrap_or(layouts[at]);
        let operand = |at: usize| View::new(inputs[at].data(), lying(at), inputs[at].dtype()).dense::<T>();
        let (first, second, dtype) = (operand(0)?, operand(1)?, result.dtype());
        let mut result = ViewMut::new(result.data(), lying(2), dtype);
        let bias = inputs.get(2).map(View::dense::<T>).transpose()?;
        let (operands, bias) = ([cast_slice(&first), cast_slice(&second)], bias.as_deref().map(cast_slice));
        let mut result = result.overwrite::<T>()?;
        Ok(conv::convolve(
            Level::current(),
            &geometry,
            self.pass,
            T::DTYPE,
            operands,
            bias,
            cast_slice_mut(&mut result),
            finish,
        )?)
    }

    fn run_in_lane(&self, inputs: &[View], result: &mut ViewMut, finish: Option<&Finish>) -> Result<()> {
        match inputs[0].dtype().lane() {
            _ if result.numel() == 0 => Ok(()),
            DType::Float32 => self.run::<f32>(inputs, result, finish),
            DType::Float64 => self.run::<f64>(inputs, result, finish),
            _ => self.run::<i64>(inputs, result, finish),
        }
    }
}

#[typetag::serde(name = "convolution")]
impl Primitive for Convolution {
    fn name(&self) -> &'static str {
        match self.pass {
            Pass::Forward => "convolution",
            Pass::InputGradient => "transposed_convolution",
            Pass::WeightGradient => "convolution_weight_gradient",
        }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        ensure_suited(inputs, self.suits(inputs))?;
        let spec = Spec::new(inputs[0].dtype(), self.shape.clone());
        let is_last = inputs[..2].iter().any(|input| input.channels_last_format().is_some());
        if is_last { spec.channels_last() } else { spec }.only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        self.run_in_lane(inputs, &mut outputs[0], None)
    }

    fn is_product(&self) -> bool {
        true
    }

    fn cpu_then(&self, inputs: &[View], outputs: &mut [ViewMut], finish: &Finish) -> Result<()> {
        // A narrow type is computed in a wider buffer.
        if outputs[0].dtype() != outputs[0].dtype().lane() {
            return self.cpu(inputs, outputs).map(|()| finish(0, outputs[0].data()));
        }
        self.run_in_lane(inputs, &mut outputs[0], Some(finish))
    }

    fn weight_channels(&self, _ranks: &[usize]) -> Option<usize> {
        match self.pass {
            Pass::Forward => Some(0),
            Pass::InputGradient if self.groups == 1 => Some(1),
            _ => None,
        }
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        windows::convolution(call, self.pass, self.groups, [&self.stride, &self.padding, &self.dilation])
            .only()
    }

    fn saves(&self, needs: Needs) -> Saves {
        Saves::input(0).when(needs.input(1)) | Saves::input(1).when(needs.input(0))
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let (grad, own) = (without_gaps(call.grad())?, roles(self.pass));
        call.each(|index| {
            if index == 2 {
                let wide = Some(grad.dtype().lane());
                return grad.flatten_with(2, -1)?.sum_with(Some(&[2]), false, wide)?.sum_with(
                    Some(&[0]),
                    false,
                    None,
                );
            }
            let pass = MAKERS[own[index]];
            let operand = |at: usize| if roles(pass)[at] == own[2] { &grad } else { call.input(1 - index) };
            apply(
                Convolution { pass, shape: call.shape(index).into(), ..self.clone() },
                &[operand(0), operand(1)],
            )
        })
    }
}
