//! Sums, means and maxima over bags of embeddings.

use davy_core::prelude::*;
use davy_kernels::bags::Pairs;
use davy_kernels::memory::Scratch;

use crate::forms::choosing::owners;
use crate::forms::{is_within, neighbours};
use crate::*;

fn is_index_vector(tensor: &Tensor) -> bool {
    tensor.dim() == 1 && tensor.dtype().is_integer()
}

/// Checks indices and offsets. Gives the bag of each index, or -1 if it is in none, and the size of each bag.
#[derive(Serialize, Deserialize)]
struct Bags {
    rows: Dim,
    /// The row that is left out, counted from the end if negative.
    padding: Option<i64>,
    /// Whether the last offset ends the last bag.
    closed: bool,
}

#[typetag::serde(name = "bags")]
impl Primitive for Bags {
    fn name(&self) -> &'static str {
        "embedding_bag"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let [indices, offsets] = operands(inputs)?;
        let fits = is_index_vector(indices) && is_index_vector(offsets);
        ensure!(
            fits,
            Runtime,
            "indices and offsets must be vectors of integers, not {indices:?} and {offsets:?}"
        );
        let rows = &self.rows;
        if let Some(row) = self.padding {
            let known = (rows + row).require_ge(0) && (rows - 1).require_ge(row);
            ensure!(known, Runtime, "padding_idx {row} is not among the {rows} rows");
        }
        let bags = offsets.numel() - i64::from(self.closed);
        ensure!(bags.require_ge(0), Runtime, "include_last_offset needs at least one offset");
        Ok(smallvec![Spec::shaped_as(DType::Int64, indices), Spec::new(DType::Int64, [bags])])
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (indices, rows) = (inputs[0].dense::<i64>()?, self.rows.known()?);
        let padding = self.padding.map(|row| if row < 0 { row + rows } else { row });
        let mut bounds = Scratch::<i64>::new(inputs[1].numel() + 1)?;
        bounds[..inputs[1].numel()].copy_from_slice(&inputs[1].dense::<i64>()?);
        bounds[inputs[1].numel()] = indices.len() as i64;
        ensure!(
            bounds.len() == 1 || bounds[0] == 0,
            Runtime,
            "the first offset must be 0, not {}",
            bounds[0]
        );
        if let Some(pair) = bounds.windows(2).find(|pair| pair[0] > pair[1]) {
            let count = indices.len();
            bail!(
                Runtime,
                "offsets must rise up to the {count} indices, but {} is followed by {}",
                pair[0],
                pair[1]
            );
        }
        let (owners, sizes) = outputs.split_at_mut(1);
        let (mut owners, mut sizes) = (owners[0].overwrite::<i64>()?, sizes[0].overwrite::<i64>()?);
        let (owners, indices) = (&mut owners[..], &indices[..]);
        owners.fill(-1);
        for (bag, (size, pair)) in (0..).zip(sizes.iter_mut().zip(bounds.windows(2))) {
            *size = 0;
            for at in pair[0] as usize..pair[1] as usize {
                let row = indices[at];
                ensure!(row >= 0 && row < rows, Runtime, "the index {row} is not among the {rows} rows");
                if Some(row) != padding {
                    (owners[at], *size) = (bag, *size + 1);
                }
            }
        }
        Ok(())
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (builder, indices, starts) = (call.builder, call.wide(0), call.wide(1));
        let (count, bags) = (indices.size(0), &call.outputs[1].1[0]);
        builder.require(starts.eq(0) | starts.positions(0).gt(0), &[starts], |found| {
            error!(Runtime, "the first offset must be 0, not {}", found[0])
        });
        let [_, ends] = neighbours(starts.pad(0, [0, 1, 0].map(Dim::from), &count));
        builder.require(starts.le(ends), &[ends.alike(&count), starts, ends], |found| {
            error!(
                Runtime,
                "offsets must rise up to the {} indices, but {} is followed by {}",
                found[0],
                found[1],
                found[2]
            )
        });
        let owners = owners(ends, &count);
        builder.require(
            owners.ge(bags) | is_within(indices, &self.rows),
            &[indices, indices.alike(&self.rows)],
            |found| error!(Runtime, "the index {} is not among the {} rows", found[0], found[1]),
        );
        let padding =
            self.padding.map_or(Dim::from(-1), |row| if row < 0 { &self.rows + row } else { row.into() });
        let owners = owners.when(owners.lt(bags) & indices.ne(&padding), -1);
        Ok(vec![
            owners,
            builder.full(DType::Int64, shape![bags], 0).put(0, &[owners], owners.alike(1), Some(Fold::Sum)),
        ])
    }
}

/// Reduces rows of a table into `rows` others. Its inputs are the table, the [`Pairs`], and maybe their scales.
#[derive(Serialize, Deserialize)]
struct MergeRows {
    rows: Dim,
    /// Whether it gives the rows that hold the maxima, instead of the sums.
    winners: bool,
}

#[typetag::serde(name = "merge_rows")]
impl Primitive for MergeRows {
    fn name(&self) -> &'static str {
        "embedding_bag"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        ensure_suited(inputs, inputs.len() <= 4)?;
        let [table, from, to, scales @ ..] = inputs else {
            bail!(Runtime, "there must be a table and pairs")
        };
        let ([_, width], dtype) = (table.shape(), table.dtype()) else {
            bail!(Runtime, "the table must be a matrix")
        };
        ensure!(dtype.is_float(), Runtime, "the weight must be floats, not {dtype}");
        let paired = is_index_vector(from)
            && is_index_vector(to)
            && inputs[2..].iter().all(|each| Dim::require_all_eq(each.shape(), from.shape()));
        ensure!(paired, Runtime, "{from:?} and {to:?} are no pairs of rows");
        if let Some(scales) = scales.first() {
            ensure!(
                scales.dtype() == dtype,
                Runtime,
                "the weight is {dtype}, but per_sample_weights is {}",
                scales.dtype()
            );
        }
        let shape = shape![&self.rows, width];
        if self.winners { Spec::new(DType::Int64, shape) } else { Spec::new(dtype, shape).zeroed() }.only()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (from, to) = (inputs[1].dense::<i64>()?, inputs[2].dense::<i64>()?);
        let pairs = Pairs { from: &from, to: &to };
        if self.winners {
            return Ok(pairs.winners(inputs[0], &mut outputs[0].overwrite()?)?);
        }
        Ok(pairs.add(inputs[0], inputs.get(3).copied(), &mut outputs[0])?)
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (builder, table, from) = (call.builder, call.wide(0), call.wide(1));
        let (rows, to) = (table.take(0, &[from]), call.wide(2).when(is_within(from, &table.size(0)), -1));
        let merged = |values: Array<'a>, fold: Fold| {
            builder.full(values.dtype(), call.shape(), fold.identity(values.dtype())).put(
                0,
                &[to],
                values,
                Some(fold),
            )
        };
        if !self.winners {
            return merged(call.inputs.get(3).map_or(rows, |scales| rows * scales.unsqueeze(1)), Fold::Sum)
                .only();
        }
        // NaN wins only as the first of its bag.
        let (pairs, numbers) = (rows.positions(0), rows.unless(rows.is_nan(), f64::NEG_INFINITY));
        let leads = rows.is_nan() & merged(pairs, Fold::Min).take(0, &[to]).eq(pairs);
        let wins = leads | rows.eq(merged(numbers, Fold::Max).take(0, &[to]));
        let first = merged(pairs.when(wins, i64::MAX), Fold::Min);
        from.take(0, &[first.min(&from.size(0))]).unless(first.eq(i64::MAX), -1).only()
    }

    fn saves(&self, needs: Needs) -> Saves {
        Saves::inputs_from(1) | Saves::input(0).when(needs.input(3))
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        let (grad, from, to) = (call.grad(), call.input(1), call.input(2));
        call.each(|input| {
            if input == 0 {
                let scales = (call.input_count() > 3).then(|| call.input(3));
                let inputs: Vec<_> = [grad, to, from].into_iter().chain(scales).collect();
                return apply(MergeRows { rows: call.shape(0)[0].clone(), winners: false }, &inputs);
            }
            let used = from.minimum(to)?.ge(0)?;
            let places = used.choose(&Tensor::positions(from.numel(), from.device())?, -1)?;
            let rows = |table: &Tensor, at: &Tensor| {
                apply(MergeRows { rows: from.numel(), winners: false }, &[table, at, &places])
            };
            rows(call.input(0), from)?.mul(&rows(grad, to)?)?.sum_with(Some(&[1]), false, None)
        })
    }
}

/// `weight` again, but each row's gradient is divided by the number of times that `indices` names it.
fn shared_among_uses(weight: &Tensor, indices: &Tensor) -> Result<Tensor> {
    let ones = weight.new_ones(shape![indices.numel(), 1])?;
    let counts = weight.new_zeros(shape![&weight.shape()[0], 1])?.index_add_(0, indices, &ones)?;
    let fixed = weight.detach();
    weight.sub(&fixed)?.div(&counts.clamp_min(1)?)?.add(&fixed)
}

/// Bags of embeddings.
#[ops]
impl BagOps for Tensor {
    /// The `"sum"`, `"mean"` or `"max"` of the rows of `weight` in each bag. A bag is a row of a matrix of indices,
    /// or a stretch of a vector that starts at one of the `offsets`. An empty one gives zeros.
    #[op(functional)]
    fn embedding_bag(
        &self,
        weight: &Tensor,
        offsets: Option<&Tensor>,
        max_norm: Option<f64>,
        #[default(2.0)] norm_type: f64,
        #[default(false)] scale_grad_by_freq: bool,
        #[default("mean")] mode: &str,
        #[default(false)] sparse: bool,
        per_sample_weights: Option<&Tensor>,
        #[default(false)] include_last_offset: bool,
        padding_idx: Option<i64>,
    ) -> Result<Tensor> {
        if max_norm.is_some()
            && [Some(self), offsets, per_sample_weights].into_iter().flatten().any(Tensor::is_inference)
        {
            // Autograd may refuse to keep these, and must do so before the weight is written.
            self.embedding_bag_with(
                weight,
                offsets,
                None,
                norm_type,
                scale_grad_by_freq,
                mode,
                sparse,
                per_sample_weights,
                include_last_offset,
                padding_idx,
            )?;
        }
        let (shape, given) = (self.shape(), weight.shape());
        check_dense_gradient(weight, sparse)?;
        ensure!(
            matches!(mode, "sum" | "mean" | "max"),
            Value,
            "mode must be 'sum', 'mean' or 'max', not '{mode}'"
        );
        ensure!(
            mode != "max" || !scale_grad_by_freq,
            Value,
            "the mode 'max' cannot scale gradients by frequency"
        );
        ensure!(given.len() == 2, Value, "the weight must be a matrix, but has the shape {given:?}");
        if let Some(scales) = per_sample_weights.map(Tensor::shape) {
            ensure!(
                Dim::require_all_eq(scales, shape),
                Value,
                "per_sample_weights must be {shape:?}, not {scales:?}"
            );
            ensure!(mode == "sum", NotImplemented, "per_sample_weights needs the mode 'sum', not '{mode}'");
        }
        let (offsets, closed) = match (shape, offsets) {
            ([_], Some(offsets)) if offsets.dim() == 1 => (offsets.clone(), include_last_offset),
            ([bags, len], None) => {
                (Tensor::positions(bags, self.device())?.mul(&Tensor::of_size(len, self.device())?)?, false)
            }
            _ => bail!(
                Value,
                "a vector of indices needs a vector of offsets, and a matrix none, but they are {self:?} and {offsets:?}"
            ),
        };
        let indices = self.flatten()?;
        let found =
            apply_many(Bags { rows: given[0].clone(), padding: padding_idx, closed }, &[&indices, &offsets])?;
        let (owners, sizes) = (&found[0], &found[1]);
        let merge = MergeRows { rows: sizes.numel(), winners: mode == "max" };
        let scales = per_sample_weights.map(|scales| scales.flatten()).transpose()?;
        if max_norm.is_some() {
            // This writes to the weight, so the operands' types are checked first.
            merge.infer(&[weight, &indices, owners].into_iter().chain(&scales).collect::<Vec<_>>())?;
            modes::no_grad(|| indices.embedding_with(weight, None, max_norm, norm_type, false, false))?;
        }
        if merge.winners {
            let winners = apply(merge, &[&weight.detach(), &indices, owners])?;
            return winners.lt(0)?.choose(0, &weight.gather(0, &winners.clamp_min(0)?)?);
        }
        let table = if scale_grad_by_freq && weight.is_tracked() {
            shared_among_uses(weight, &indices)?
        } else {
            weight.clone()
        };
        let sums = apply(merge, &[&table, &indices, owners].into_iter().chain(&scales).collect::<Vec<_>>())?;
        if mode == "mean" { sums.div(&sizes.clamp_min(1)?.unsqueeze(1)?) } else { Ok(sums) }
    }
}
