//! Views of some of the elements.

use crate::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Part {
    Select { dim: usize, index: Dim },
    Slice { dim: usize, start: Dim, len: Dim, step: i64 },
    Diagonal { rows: usize, columns: usize, offset: i64 },
}

#[typetag::serde(name = "part")]
impl Primitive for Part {
    fn name(&self) -> &'static str {
        match self {
            Part::Select { .. } => "select",
            Part::Slice { .. } => "slice",
            Part::Diagonal { .. } => "diagonal",
        }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let mut view = inputs[0].geometry();
        let skipped = match self {
            Part::Select { dim, index } => view.remove(*dim).1 * index,
            Part::Slice { dim, start, len, step } => {
                let skipped = start * &view.strides[*dim];
                view.shape[*dim] = len.clone();
                // A huge step reaches one element at most, and its stride would overflow.
                if *step != 1 && !len.surely_le(1) {
                    view.strides[*dim] = &view.strides[*dim] * *step;
                }
                skipped
            }
            &Part::Diagonal { rows, columns, offset } => {
                let (along, across) = if offset >= 0 { (columns, rows) } else { (rows, columns) };
                let shift = view.shape[along].min(offset.saturating_abs());
                let len = (&view.shape[along] - &shift).min(&view.shape[across]);
                let skipped = if len == 0 { 0.into() } else { shift * &view.strides[along] };
                let stride = view.remove(rows.max(columns)).1 + view.remove(rows.min(columns)).1;
                view.insert(view.shape.len(), len, stride);
                skipped
            }
        };
        view.offset = view.offset + skipped;
        Spec::view(inputs[0].dtype(), &view).only()
    }

    fn is_view(&self) -> bool {
        true
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        call.each(|_| {
            let whole = call.zeros(0)?;
            apply(self.clone(), &[&whole])?.copy_(call.grad())?;
            Ok(whole)
        })
    }
}

/// A bound of a slice, as Python reads it, except that it may lie past the end.
fn from_start(bound: &Dim, size: &Dim) -> Dim {
    // What is asked is assumed of a size from data, and `-count` is rarely meant to be 0.
    let from_end = if bound.surely_le(0) { bound.require_le(-1) } else { !bound.require_ge(0) };
    if from_end { (bound + size).max(0) } else { bound.clone() }
}

#[ops]
impl Tensor {
    /// The slice at `index` along `dim`, as a view without that dimension.
    #[op(function, method)]
    fn select(&self, dim: i64, index: Dim) -> Result<Tensor> {
        let dim = self.axis(dim)?;
        let size = &self.shape()[dim];
        let wrapped = if index.require_ge(0) { index.clone() } else { &index + size };
        let fits = wrapped.require_ge(0) && wrapped.require_le(size - 1);
        ensure!(fits, Index, "index {index} is out of bounds for dimension {dim} with size {size}");
        apply(Part::Select { dim, index: wrapped }, &[self])
    }

    /// What `start:end:step` gives in Python, along `dim`.
    fn slice(&self, dim: i64, start: Dim, end: Dim, #[default(1)] step: i64) -> Result<Tensor> {
        ensure!(step > 0, Value, "the step must be positive, not {step}");
        let dim = self.axis(dim)?;
        let size = &self.shape()[dim];
        let start = from_start(&start, size);
        let end = if end == i64::MAX { size.clone() } else { from_start(&end, size).min(size) };
        let span = (end - &start).max(0);
        let len = if step == 1 { span } else { span.ceil_div(step) };
        apply(Part::Slice { dim, start: start.min(size), len, step }, &[self])
    }

    /// `length` slices from `start` along `dim`, as a view.
    #[op(function, method)]
    fn narrow(&self, dim: i64, start: Dim, length: Dim) -> Result<Tensor> {
        ensure!(self.dim() > 0, Runtime, "a tensor with no dimensions cannot be narrowed");
        ensure!(length.require_ge(0), Runtime, "the length cannot be negative, but is {length}");
        let dim = self.axis(dim)?;
        let size = &self.shape()[dim];
        let first = if start.require_ge(0) { start.clone() } else { &start + size };
        let within = first.require_ge(0) && first.require_le(size);
        ensure!(within, Index, "start {start} is out of bounds for dimension {dim} with size {size}");
        ensure!(
            length.require_le(size - &first),
            Runtime,
            "start {first} plus length {length} exceeds the size {size}"
        );
        apply(Part::Slice { dim, start: first, len: length, step: 1 }, &[self])
    }

    /// A diagonal of the matrices in `dim1` and `dim2`, as a view's last dimension.
    #[op(function, method)]
    fn diagonal(
        &self,
        #[default(0)] offset: i64,
        #[default(0)] dim1: i64,
        #[default(1)] dim2: i64,
    ) -> Result<Tensor> {
        let (rows, columns) = (wrap_dim(dim1, self.dim())?, wrap_dim(dim2, self.dim())?);
        ensure!(rows != columns, Runtime, "the dimensions must differ, but {dim1} and {dim2} are the same");
        apply(Part::Diagonal { rows, columns, offset }, &[self])
    }
}
