//! Ops that hold a function: reductions, windows, sorts and loops.

use super::arrange::is_static;
use super::builder::{Block, Type, integers, list};
use super::{Array, Arrays, Builder};
use crate::geometry::DimSet;
use crate::{DType, Dim, Scalar};

/// Combines two tuples of elements. It may use only its operands and constants.
type Combiner<'a, 'b> = &'b dyn Fn(&[Array<'a>], &[Array<'a>]) -> Arrays<'a>;

#[derive(Clone, Copy, PartialEq)]
pub enum Fold {
    Sum,
    Product,
    Max,
    Min,
}

impl Fold {
    pub fn of<'a>(self, a: Array<'a>, b: Array<'a>) -> Array<'a> {
        match self {
            Fold::Sum | Fold::Max if a.dtype() == DType::Bool => a | b,
            Fold::Product | Fold::Min if a.dtype() == DType::Bool => a & b,
            Fold::Sum => a + b,
            Fold::Product => a * b,
            Fold::Max => a.max(b),
            Fold::Min => a.min(b),
        }
    }

    /// The element of `dtype` that changes nothing.
    pub fn identity(self, dtype: DType) -> Scalar {
        let (least, greatest): (Scalar, Scalar) = match dtype {
            DType::Bool | DType::UInt8 => (0.into(), 255.into()),
            _ if dtype.is_integer() => {
                let greatest = i64::MAX >> (64 - 8 * dtype.size());
                ((!greatest).into(), greatest.into())
            }
            _ => (f64::NEG_INFINITY.into(), f64::INFINITY.into()),
        };
        [0.into(), 1.into(), least, greatest][self as usize]
    }
}

/// How a window moves along one dimension.
#[derive(Clone)]
pub struct Slide {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The padding before the first element, which may be negative. That at the end follows from `count`.
    pub before: Dim,
    /// The number of windows.
    pub count: Dim,
}

impl Slide {
    /// The padding after `len` elements.
    fn after(&self, len: &Dim) -> Dim {
        (&self.count - 1) * self.stride + (Dim::from(self.size) - 1) * self.dilation + 1 - &self.before - len
    }
}

/// An attribute with the padding before and after each dimension.
pub(super) fn margins(pairs: &[[Dim; 2]]) -> String {
    let rows = list(pairs.iter().map(|[before, after]| format!("[{before}, {after}]")));
    format!("padding = dense<[{rows}]> : tensor<{}x2xi64>", pairs.len())
}

impl Builder {
    pub(super) fn combiner<'a>(&'a self, arrays: &[Array<'a>], combine: Combiner<'a, '_>) -> Block {
        let forms = arrays.iter().chain(arrays).map(|array| Type::new(array.dtype(), &[])).collect();
        self.block(forms, &|both| combine(&both[..arrays.len()], &both[arrays.len()..]))
    }

    fn with_starts<'a>(&'a self, arrays: &[Array<'a>], starts: &[Scalar]) -> Arrays<'a> {
        let starts = arrays.iter().zip(starts).map(|(array, &start)| self.constant(array.dtype(), start));
        arrays.iter().copied().chain(starts).collect()
    }

    /// Reduces arrays of one shape together, in any order. `dims` keep a size of 1.
    pub fn reduce<'a>(
        &'a self,
        arrays: &[Array<'a>],
        starts: &[Scalar],
        dims: DimSet,
        combine: Combiner<'a, '_>,
    ) -> Arrays<'a> {
        let shape = arrays[0].shape();
        let reduced = Vec::from_iter((0..shape.len()).filter(|&dim| dims.contains(dim)));
        let forms = arrays.iter().map(|array| Type::new(array.dtype(), &dims.reduce(&shape, false)));
        let (operands, block) = (self.with_starts(arrays, starts), self.combiner(arrays, combine));
        let attribute = format!("dimensions = {}", integers(reduced));
        let results = self.emit("reduce", &operands, &attribute, vec![block], forms.collect());
        results.into_iter().map(|result| result.reshape(&dims.reduce(&shape, true))).collect()
    }

    /// As [`reduce`](Self::reduce), over each window. `slides` are those of the last dimensions.
    pub fn reduce_windows<'a>(
        &'a self,
        arrays: &[Array<'a>],
        starts: &[Scalar],
        slides: &[Slide],
        combine: Combiner<'a, '_>,
    ) -> Arrays<'a> {
        let (mut shape, mut operands) = (arrays[0].shape(), self.with_starts(arrays, starts));
        let first = shape.len() - slides.len();
        let mut padding = vec![[Dim::from(0), Dim::from(0)]; shape.len()];
        for (dim, slide) in (first..).zip(slides) {
            let (before, after) = (slide.before.clone(), slide.after(&shape[dim]));
            shape[dim] = slide.count.clone();
            let margin = [before.clone(), after.clone()];
            if is_static(&margin) && margin.iter().all(|amount| !amount.surely_lt(0)) {
                padding[dim] = margin;
                continue;
            }
            for index in 0..arrays.len() {
                let amounts = [before.clone(), after.clone(), 0.into()];
                operands[index] = operands[index].pad(dim, amounts, operands[arrays.len() + index]);
            }
        }
        let each =
            |get: fn(&Slide) -> usize| integers(vec![1; first].into_iter().chain(slides.iter().map(get)));
        let attributes = format!(
            "window_dimensions = {}, window_strides = {}, window_dilations = {}, {}",
            each(|slide| slide.size),
            each(|slide| slide.stride),
            each(|slide| slide.dilation),
            margins(&padding)
        );
        let forms = arrays.iter().map(|array| Type::new(array.dtype(), &shape)).collect();
        self.emit("reduce_window", &operands, &attributes, vec![self.combiner(arrays, combine)], forms)
    }

    /// Runs `step` on a state for as long as `goes_on` gives true anywhere.
    pub fn repeat<'a>(
        &'a self,
        state: &[Array<'a>],
        goes_on: &dyn Fn(&[Array<'a>]) -> Array<'a>,
        step: &dyn Fn(&[Array<'a>]) -> Arrays<'a>,
    ) -> Arrays<'a> {
        let forms = Vec::from_iter(state.iter().map(|array| array.form()));
        let test = self.block(forms.clone(), &|state| vec![goes_on(state).fold_all(Fold::Max)]);
        let body = self.block(forms.clone(), &|state| {
            let next = step(state).into_iter().zip(&forms);
            next.map(|(array, form)| array.fitted(form.dtype, &form.shape)).collect()
        });
        self.emit("while", state, "", vec![test, body], forms)
    }

    /// Runs `step` with each number below `count`.
    pub fn for_each<'a>(
        &'a self,
        count: Array<'a>,
        state: &[Array<'a>],
        step: &dyn Fn(Array<'a>, &[Array<'a>]) -> Arrays<'a>,
    ) -> Arrays<'a> {
        let state = [&[self.constant(DType::Int64, 0)], state].concat();
        let next = |state: &[Array<'a>]| [vec![state[0] + 1], step(state[0], &state[1..])].concat();
        self.repeat(&state, &|state| state[0].lt(count), &next).split_off(1)
    }

    /// The running results of an associative function along `dim`, in rounds that double their reach.
    pub fn scan<'a>(&'a self, arrays: &[Array<'a>], dim: usize, combine: Combiner<'a, '_>) -> Arrays<'a> {
        let len = arrays[0].size(dim);
        let state = [&[self.constant(DType::Int64, 1)], arrays].concat();
        let round = |state: &[Array<'a>]| {
            let (reach, own) = (state[0], &state[1..]);
            let earlier =
                Vec::from_iter(own.iter().map(|array| array.take(dim, &[self.range(&len) - reach])));
            let joined = combine(&earlier, own).into_iter().zip(own);
            let next = joined.map(|(joined, &own)| joined.when(own.positions(dim).ge(reach), own));
            [reach * 2].into_iter().chain(next).collect()
        };
        self.repeat(&state, &|state| state[0].lt(&len), &round).split_off(1)
    }
}

impl<'a> Array<'a> {
    /// `dims` keep a size of 1.
    pub fn fold(self, fold: Fold, dims: impl IntoIterator<Item = usize>) -> Self {
        self.fold_over(fold, dims.into_iter().collect())
    }

    /// `dims` keep a size of 1.
    pub fn fold_over(self, fold: Fold, dims: DimSet) -> Self {
        if dims.count(&self.shape()) == 1 {
            return self;
        }
        self.builder.reduce(&[self], &[fold.identity(self.dtype())], dims, &|a, b| vec![fold.of(a[0], b[0])])
            [0]
    }

    pub fn fold_all(self, fold: Fold) -> Self {
        self.fold(fold, 0..self.rank()).reshape(&[])
    }

    /// `dims` keep a size of 1.
    pub fn sum(self, dims: DimSet) -> Self {
        self.fold_over(Fold::Sum, dims)
    }

    /// `dims` keep a size of 1.
    pub fn mean(self, dims: DimSet) -> Self {
        self.sum(dims) / &dims.count(&self.shape())
    }

    pub fn fold_windows(self, fold: Fold, slides: &[Slide]) -> Self {
        let start = [fold.identity(self.dtype())];
        self.builder.reduce_windows(&[self], &start, slides, &|a, b| vec![fold.of(a[0], b[0])])[0]
    }

    pub fn running(self, fold: Fold, dim: usize) -> Self {
        let (len, last) = (self.size(dim), self.rank() - 1);
        match len.get() {
            Some(..=1) => self,
            // XLA knows this pattern, and has better ways to run it.
            Some(size) => {
                let slide =
                    Slide { size: size as usize, stride: 1, dilation: 1, before: &len - 1, count: len };
                self.move_dim(dim, last).fold_windows(fold, &[slide]).move_dim(last, dim)
            }
            None => self.builder.scan(&[self], dim, &|a, b| vec![fold.of(a[0], b[0])])[0],
        }
    }

    /// The elements in order along `dim`, and where they were. Equal ones keep their order, and NaN is greatest.
    pub fn sort(self, dim: usize, descending: bool) -> Arrays<'a> {
        let (builder, arrays) = (self.builder, [self, self.positions(dim)]);
        let forms = [0, 0, 1, 1].map(|index| Type::new(arrays[index].dtype(), &[]));
        let comes_first = builder.block(forms.into(), &|pair| {
            let (low, high) = if descending { (pair[1], pair[0]) } else { (pair[0], pair[1]) };
            vec![low.lt(high) | (high.is_nan() & !low.is_nan())]
        });
        let attributes = format!("dimension = {dim} : i64, is_stable = true");
        builder.emit("sort", &arrays, &attributes, vec![comes_first], arrays.map(Array::form).into())
    }
}
