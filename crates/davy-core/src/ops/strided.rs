//! Views given by raw strides, and with them the derivative of a write to any view.

use davy_kernels::copy::copy;

use crate::Geometry;
use crate::placement::Placement;
use crate::prelude::*;

/// The geometry of complex elements, counted in their parts.
pub(super) fn in_parts(mut geometry: Geometry) -> Geometry {
    geometry.strides.iter_mut().chain([&mut geometry.offset]).for_each(|count| *count = &*count * 2);
    geometry.insert(geometry.shape.len(), 2.into(), 1.into());
    geometry
}

/// The stretch of a storage that two geometries cover, with both moved to its start.
fn common_stretch(mut a: Geometry, mut b: Geometry) -> (Dim, Geometry, Geometry) {
    let start = a.offset.min(&b.offset);
    (a.offset, b.offset) = (&a.offset - &start, &b.offset - &start);
    (a.end().max(b.end()).max(0), a, b)
}

fn may_overlap(geometry: &Geometry) -> Result<bool> {
    Ok(!Placement::new(geometry)?.static_layout().is_some_and(|layout| layout.is_injective()))
}

#[derive(Serialize, Deserialize)]
struct AsStrided {
    input: Geometry,
    view: Geometry,
}

#[typetag::serde(name = "as_strided")]
impl Primitive for AsStrided {
    fn name(&self) -> &'static str {
        "as_strided"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        Tensor::from_storage(inputs[0].storage().clone(), inputs[0].dtype(), self.view.clone())?;
        Spec::view(inputs[0].dtype(), &self.view).only()
    }

    fn is_view(&self) -> bool {
        true
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let (len, input, view) = common_stretch(self.input.clone(), self.view.clone());
        call.each(|_| {
            let mut stretch = apply(Spread { len: len.clone(), geometry: view.clone() }, &[call.grad()])?;
            if may_overlap(&input)? {
                // Input elements that share an address share its gradient.
                let ones = call.grad().new_ones(&input.shape)?;
                let counts = apply(Spread { len: len.clone(), geometry: input.clone() }, &[&ones])?;
                stretch = stretch.div(&counts.eq(0)?.choose(1, &counts)?)?;
            }
            stretch.restrided(stretch.dtype(), input.clone())
        })
    }
}

/// The adjoint of a strided view: adds each element to its place in a flat tensor of zeros.
#[derive(Serialize, Deserialize)]
struct Spread {
    len: Dim,
    geometry: Geometry,
}

#[typetag::serde(name = "spread")]
impl Primitive for Spread {
    fn name(&self) -> &'static str {
        "spread"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let ([input], Geometry { shape, strides, .. }) = (operands(inputs)?, &self.geometry);
        ensure_suited(inputs, may_match(input.shape(), shape) && strides.len() == shape.len())?;
        ensure_suited(inputs, input.numel() == 0 || may_be_at_most(self.geometry.end(), &self.len))?;
        Spec::new(input.dtype(), shape![&self.len]).zeroed().only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let placement = Placement::new(&self.geometry)?;
        let layout = placement.layout()?;
        let dtype = inputs[0].dtype();
        if layout.numel() == 0 {
            return Ok(());
        }
        if layout.is_injective() {
            let bytes = &mut outputs[0].data::<u8>()[layout.offset() * dtype.size()..];
            copy(&mut ViewMut::new(bytes, layout, dtype), inputs[0]);
            return Ok(());
        }
        with_lane!(dtype, T => {
            let (values, mut sums) = (inputs[0].dense::<T>()?, outputs[0].update::<T>()?);
            layout.offsets().zip(values.iter()).for_each(|(at, value)| sums[layout.offset() + at] += value);
        });
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        call.wide(0).spread_out(&self.geometry, &self.len).only()
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        call.each(|_| call.grad().copy()?.restrided(call.dtype(0), self.geometry.clone()))
    }
}

/// The base of a view after a write to that view. Its inputs are the old base and the view's new values.
#[derive(Serialize, Deserialize)]
pub(crate) struct WriteThroughView {
    pub base: Geometry,
    pub view: Geometry,
}

#[typetag::serde(name = "write_through_view")]
impl Primitive for WriteThroughView {
    fn name(&self) -> &'static str {
        "copy_slices"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        Spec::like(inputs[0]).only()
    }

    fn is_view(&self) -> bool {
        true
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        // A complex tensor is handled as its parts, since the other of the two may be real.
        let complex = [0, 1].map(|input| call.dtype(input).is_complex());
        let real = |geometry: &Geometry, complex| {
            if complex { in_parts(geometry.clone()) } else { geometry.clone() }
        };
        let whole = |parts: Tensor, complex| {
            if complex {
                parts.copy_with(Some(MemoryFormat::Contiguous))?.view_as_complex()
            } else {
                Ok(parts)
            }
        };
        let (len, base, view) = common_stretch(real(&self.base, complex[0]), real(&self.view, complex[1]));
        let grad = if complex[0] { call.grad().view_as_real()? } else { call.grad().clone() };
        let stretch = apply(Spread { len, geometry: base.clone() }, &[&grad])?;
        let written = stretch.restrided(grad.dtype(), view)?;
        let of_view = written.copy()?;
        written.zero_()?;
        let of_base = stretch.restrided(grad.dtype(), base)?;
        Ok(smallvec![Some(whole(of_base, complex[0])?), Some(whole(of_view, complex[1])?)])
    }
}

impl Tensor {
    /// The view of this tensor's storage with the given geometry, and `dtype` its own, or that of its
    /// parts or pairs.
    pub(crate) fn restrided(&self, dtype: DType, view: Geometry) -> Result<Tensor> {
        match (self.dtype().is_complex(), dtype.is_complex()) {
            (true, false) => self.view_as_real()?.restrided(dtype, view),
            (false, true) => self.restrided(dtype.real(), in_parts(view))?.view_as_complex(),
            _ => apply(AsStrided { input: self.geometry(), view }, &[self]),
        }
    }
}

#[ops]
impl Tensor {
    /// A view of the storage with any sizes, strides and offset.
    #[op(function, method)]
    fn as_strided(&self, size: &[Dim], stride: &[Dim], storage_offset: Option<Dim>) -> Result<Tensor> {
        ensure!(
            size.len() == stride.len(),
            Runtime,
            "the sizes {size:?} and strides {stride:?} differ in length"
        );
        let offset = storage_offset.unwrap_or_else(|| self.geometry().offset);
        self.restrided(self.dtype(), Geometry { shape: size.into(), strides: stride.into(), offset })
    }

    /// Windows of `size` slices along `dimension`, `step` apart, as a view with a new last dimension.
    #[op(method)]
    fn unfold(&self, dimension: i64, size: Dim, step: i64) -> Result<Tensor> {
        let (dim, mut view) = (wrap_dim(dimension, self.dim())?, self.geometry());
        let (total, stride) = if self.dim() == 0 { (1.into(), 1.into()) } else { view.remove(dim) };
        let fits = size.require_ge(0) && size.require_le(&total);
        ensure!(fits, Runtime, "the window's size must be from 0 to {total}, not {size}");
        ensure!(step > 0, Runtime, "the step must be positive, not {step}");
        if self.dim() > 0 {
            view.insert(dim, (total - &size).floor_div(step) + 1, &stride * step);
        }
        view.insert(view.shape.len(), size, stride);
        self.restrided(self.dtype(), view)
    }
}
