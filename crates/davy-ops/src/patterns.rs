//! Tensors laid out in patterns: blocks, mirrors, products of sets and lists of positions.

use davy_core::prelude::*;

use crate::*;

/// The most elements in a combination, which bounds the steps that build them.
const MAX_CHOSEN: i64 = 64;

/// Joins the runs of `counts` integers from each of `firsts`. Gives the run of each, and the integers.
fn runs(firsts: &Tensor, counts: &Tensor, total: Dim) -> Result<(Tensor, Tensor)> {
    let owners = Tensor::repeated_positions_with(counts, Some(total.clone()))?;
    let shifts = firsts.add(counts)?.sub(&counts.cumsum(0)?)?;
    let values = Tensor::positions(total, counts.device())?.add(&shifts.index_select(0, &owners)?)?;
    Ok((owners, values))
}

fn triangle_indices(rows: i64, columns: i64, offset: i64, lower: bool, options: Options) -> Result<Tensor> {
    let fits = rows >= 0 && columns >= 0 && rows.checked_mul(columns).is_some();
    ensure!(fits, Runtime, "there is no matrix of {rows} rows and {columns} columns");
    let (options, rows) = (options.or_dtype(DType::Int64), if columns == 0 { 0 } else { rows });
    // Row `i` has `i + edge` elements to the left of the cut, as far as it has any.
    let edge = offset.saturating_add(lower.into()).clamp(-rows, columns);
    let below = |n: i128| n.max(0) * (n.max(0) - 1) / 2;
    let ramp = |first: i128| below(first + i128::from(rows)) - below(first);
    let left = (ramp(edge.into()) - ramp(i128::from(edge) - i128::from(columns))) as i64;
    let cuts = Tensor::positions(rows, options.device())?.add(edge)?.clamp_min(0)?.clamp_max(columns)?;
    let (row, column) = if lower {
        runs(&cuts.zeros_like()?, &cuts, left.into())
    } else {
        runs(&cuts, &cuts.rsub(columns)?, (rows * columns - left).into())
    }?;
    Tensor::stack(&[row, column])?.to_dtype(options.dtype())
}

/// The coordinates in `shape` of row-major positions.
pub(crate) fn coordinates(positions: &Tensor, shape: &[Dim]) -> Result<Vec<Tensor>> {
    let number = |size: Dim| Tensor::of_size(size.max(1), positions.device());
    let along = |dim: usize| {
        positions
            .floor_divide(&number(Dim::product(&shape[dim + 1..]))?)?
            .remainder(&number(shape[dim].clone())?)
    };
    (0..shape.len()).map(along).collect()
}

/// Tensors laid out in patterns.
#[ops]
impl PatternOps for Tensor {
    /// Reverses the order of the columns.
    #[op(function, method)]
    fn fliplr(&self) -> Result<Tensor> {
        ensure!(self.dim() >= 2, Runtime, "a tensor of shape {:?} has no columns", self.shape());
        self.flip(&[1])
    }

    /// Reverses the order of the rows.
    #[op(function, method)]
    fn flipud(&self) -> Result<Tensor> {
        ensure!(self.dim() >= 1, Runtime, "a tensor with no dimensions has no rows");
        self.flip(&[0])
    }

    /// Turns by `k` quarters, from the first of `dims` towards the second.
    #[op(function, method)]
    fn rot90(&self, #[default(1)] k: i64, #[default(&[0, 1])] dims: &[i64]) -> Result<Tensor> {
        let (&[from, to], 2..) = (dims, self.dim()) else {
            bail!(Runtime, "dims must be two dimensions of shape {:?}, not {dims:?}", self.shape());
        };
        DimSet::new(dims, self.dim()).map_err(|error| error.with_kind(ErrorKind::Runtime))?;
        match k.rem_euclid(4) {
            0 => self.copy_with(Some(MemoryFormat::Contiguous)),
            1 => self.flip(&[to])?.transpose(from, to),
            2 => self.flip(dims),
            _ => self.flip(&[from])?.transpose(from, to),
        }
    }

    /// Joins tensors side by side, with each vector as a column.
    #[op(function, out)]
    fn column_stack(tensors: &[Tensor]) -> Result<Tensor> {
        let upright = |x: &Tensor| if x.dim() < 2 { x.reshape(shape![x.numel(), 1]) } else { Ok(x.clone()) };
        Tensor::hstack(&tensors.iter().map(upright).collect::<Result<Vec<_>>>()?)
    }

    /// A matrix with all these elements on a diagonal.
    #[op(function, method)]
    fn diagflat(&self, #[default(0)] offset: i64) -> Result<Tensor> {
        self.flatten()?.diag_embed_with(offset, -2, -1)
    }

    /// A matrix with these matrices along its diagonal, and zeros elsewhere.
    #[op(function)]
    fn block_diag(tensors: &[Tensor]) -> Result<Tensor> {
        let Some(first) = tensors.first() else { return Tensor::zeros(shape![1, 0]) };
        let blocks = Tensor::each_atleast_2d(tensors)?;
        if let Some(block) = blocks.iter().find(|block| block.dim() > 2) {
            bail!(Runtime, "a block has at most 2 dimensions, not shape {:?}", block.shape());
        }
        let dtype = blocks.iter().map(Tensor::dtype).fold(first.dtype(), promotion::promote);
        let total = |dim: usize| blocks.iter().fold(Dim::from(0), |sum, block| sum + &block.shape()[dim]);
        let result = first.new_zeros_with(&[total(0), total(1)], dtype.into())?;
        let (mut top, mut left) = (Dim::from(0), Dim::from(0));
        for block in &blocks {
            let (height, width) = (block.size(0)?, block.size(1)?);
            result.narrow(0, &top, height)?.narrow(1, &left, width)?.copy_(block)?;
            (top, left) = (top + height, left + width);
        }
        Ok(result)
    }

    /// One row for each way to take an element from every vector.
    #[op(function)]
    fn cartesian_prod(tensors: &[Tensor]) -> Result<Tensor> {
        if let Some(other) = tensors.iter().find(|tensor| tensor.dim() != 1) {
            bail!(Runtime, "all the tensors must be vectors, but one has shape {:?}", other.shape());
        }
        if let [only] = tensors {
            return Ok(only.clone());
        }
        Tensor::stack_with(&Tensor::meshgrid(tensors)?, -1)?.flatten_with(0, -2)
    }

    /// One row for each way to choose `r` of this vector's elements, in their order.
    #[op(function)]
    fn combinations(&self, #[default(2)] r: i64, #[default(false)] with_replacement: bool) -> Result<Tensor> {
        let [len] = self.shape() else { bail!(Runtime, "the tensor must be a vector, not {self:?}") };
        ensure!((0..=MAX_CHOSEN).contains(&r), Runtime, "r must be from 0 to {MAX_CHOSEN}, not {r}");
        if r == 0 {
            return self.new_zeros(shape![0]);
        }
        // Each choice has `room` candidates at most, which move up by `step` from one to the next.
        let step = i64::from(!with_replacement);
        let room = (len - step * (r - 1)).max(0);
        let mut totals = vec![room.clone()];
        for k in 1..r {
            totals.push((&totals[k as usize - 1] * (&room + k)).floor_div(k + 1));
        }
        // The choices form a tree. Its leaves come first, so that too many are refused before any work.
        let mut nodes = Tensor::positions(&totals[totals.len() - 1], self.device())?;
        let (mut last, end) =
            (Tensor::positions(&room, self.device())?, Tensor::of_size(&room, self.device())?);
        let (mut levels, mut columns) = (Vec::new(), Vec::new());
        for (k, total) in (0..).zip(totals).skip(1) {
            let (owners, next) = runs(&last, &end.sub(&last)?, total)?;
            levels.push((owners, next.add(step * k)?));
            last = next;
        }
        // Climbing from the leaves writes each column once.
        for (owners, chosen) in levels.into_iter().rev() {
            columns.push(self.index_select(0, &chosen.index_select(0, &nodes)?)?);
            nodes = owners.index_select(0, &nodes)?;
        }
        columns.push(self.index_select(0, &nodes)?);
        columns.reverse();
        // One transposition is quicker than a strided pass for each column.
        let stacked = Tensor::stack(&columns)?;
        drop(columns);
        stacked.t()?.contiguous()
    }

    /// The powers of a vector, below the `N`-th, as columns.
    #[op(function)]
    fn vander(
        x: &Tensor,
        #[name("N")] count: Option<Dim>,
        #[default(false)] increasing: bool,
    ) -> Result<Tensor> {
        let [len] = x.shape() else { bail!(Runtime, "x must be a vector, but has shape {:?}", x.shape()) };
        let exponents = Tensor::positions(count.unwrap_or(len.clone()), x.device())?;
        let powers = exponents.eq(0)?.choose(true, &x.unsqueeze(1)?)?.cumprod(1)?;
        if increasing { Ok(powers) } else { powers.flip(&[1]) }
    }

    /// The rows and the columns of the elements that `tril` keeps.
    #[op(function)]
    fn tril_indices(row: i64, col: i64, #[default(0)] offset: i64, options: Options) -> Result<Tensor> {
        triangle_indices(row, col, offset, true, options)
    }

    /// The rows and the columns of the elements that `triu` keeps.
    #[op(function)]
    fn triu_indices(row: i64, col: i64, #[default(0)] offset: i64, options: Options) -> Result<Tensor> {
        triangle_indices(row, col, offset, false, options)
    }

    /// The coordinates in `shape` of row-major positions, as one tensor for each dimension.
    #[op(function)]
    fn unravel_index(indices: &Tensor, shape: &[i64]) -> Result<Vec<Tensor>> {
        ensure!(indices.dtype().is_integer(), Type, "indices must be integers, not {}", indices.dtype());
        ensure!(shape.iter().all(|&size| size >= 0), Value, "sizes cannot be negative, but are {shape:?}");
        let has_places = !shape.contains(&0) || indices.numel().require_eq(0);
        ensure!(has_places, Runtime, "shape {shape:?} has no positions");
        coordinates(
            &indices.to_dtype(DType::Int64)?,
            &shape.iter().copied().map(Dim::from).collect::<Shape>(),
        )
    }

    /// Zeros whose dimensions are nested in memory as `physical_layout` says, outermost first.
    #[op(function)]
    fn empty_permuted(size: &[Dim], physical_layout: &[i64], options: Options) -> Result<Tensor> {
        let places: Vec<i64> = (0..size.len() as i64).collect();
        let permutes =
            physical_layout.len() == size.len() && places.iter().all(|dim| physical_layout.contains(dim));
        ensure!(permutes, Runtime, "the layout must be an order of {places:?}, not {physical_layout:?}");
        let nested: Shape = physical_layout.iter().map(|&dim| size[dim as usize].clone()).collect();
        Ok(Tensor::zeros_with(&nested, options)?.movedim(&places, physical_layout)?.detach())
    }

    /// The position of each of `repeats`, as often as it says.
    #[op(function, name = "repeat_interleave", hidden)]
    fn repeated_positions(repeats: &Tensor, #[keyword] output_size: Option<Dim>) -> Result<Tensor> {
        let [len] = repeats.shape() else { bail!(Runtime, "repeats must be a vector, not {repeats:?}") };
        let positions = Tensor::positions(len, repeats.device())?.to_dtype(repeats.dtype())?;
        positions.repeat_each_by_with(repeats, None, output_size)
    }
}
