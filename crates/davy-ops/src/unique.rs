//! The distinct elements of a tensor, written in sorts and masks.

use davy_core::prelude::*;

use crate::*;

/// The order that sorts `items` along their first dimension, as words are sorted by their letters.
fn sorted_order(items: &Tensor) -> Result<Tensor> {
    if items.dim() == 1 {
        return items.argsort();
    }
    let unsorted = Tensor::positions(items.size(0)?, items.device())?;
    items.unbind_with(1)?.iter().rev().try_fold(unsorted, |order, column| {
        order.index_select(0, &column.index_select(0, &order)?.argsort()?)
    })
}

/// One of each run of equal elements, or of equal slices along `dim`, after sorting them if `sorts`.
fn distinct(input: &Tensor, dim: Option<i64>, sorts: bool, [inverse, counts]: [bool; 2]) -> Result<Value> {
    let (source, axis) = match dim {
        Some(dim) => (input.clone(), input.axis(dim)? as i64),
        None => (input.flatten()?, 0),
    };
    let items = source.detach().movedim(&[axis], &[0])?;
    let items = if items.dim() > 2 { items.flatten_with(1, -1)? } else { items };
    let places = Tensor::positions(items.size(0)?, items.device())?;
    let order = if sorts { sorted_order(&items)? } else { places.clone() };
    let items = items.index_select(0, &order)?;
    let differs = items.ne(&items.index_select(0, &places.sub(1)?.clamp_min(0)?)?)?;
    let differs = if differs.dim() == 1 { differs } else { differs.any_with(Some(&[1]), false)? };
    let begins_run = places.eq(0)?.choose(true, &differs)?;
    let starts = begins_run.argwhere()?.select(1, 0)?;

    let mut results = vec![source.index_select(axis, &order.index_select(0, &starts)?)?];
    if inverse {
        let runs = places.scatter(0, &order, &begins_run.cumsum(0)?.sub(1)?)?;
        results.push(if dim.is_some() { runs } else { runs.view(input.shape())? });
    }
    if counts {
        let end = Tensor::of_size(places.numel(), places.device())?.unsqueeze(0)?;
        results.push(Tensor::cat(&[starts.clone(), end])?.narrow(0, 1, starts.numel())?.sub(&starts)?);
    }
    Ok(if results.len() == 1 { Value::Tensor(results.remove(0)) } else { Value::Tensors(results) })
}

/// The distinct elements of a tensor. No two NaNs are equal. Of equal elements, the first gets the gradient.
#[ops]
#[doc(hidden)]
impl UniqueOps for Tensor {
    /// The distinct elements, or slices along `dim`, always in rising order. `return_inverse` adds the
    /// place of each of the input's among them, and `return_counts` how often each occurs.
    #[op(function, method, hidden)]
    fn unique(
        &self,
        #[default(true)]
        #[name("sorted")]
        _sorted: bool,
        #[default(false)] return_inverse: bool,
        #[default(false)] return_counts: bool,
        dim: Option<i64>,
    ) -> Result<Value> {
        distinct(self, dim, true, [return_inverse, return_counts])
    }

    /// As `unique`, but only neighbours are merged, and the order stays.
    #[op(function, method, hidden)]
    fn unique_consecutive(
        &self,
        #[default(false)] return_inverse: bool,
        #[default(false)] return_counts: bool,
        dim: Option<i64>,
    ) -> Result<Value> {
        distinct(self, dim, false, [return_inverse, return_counts])
    }
}
