//! Runs a program on several parts of a batch at once, and merges the results.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::OnceLock;

use davy_core::graph::Ref;
use davy_core::host;
use davy_core::prelude::*;

use super::Program;
use super::run::{Writes, directly};
use crate::run::first_failure;

/// A value that a run should return.
pub struct Fetch<'a> {
    /// For messages.
    pub name: &'a str,
    pub value: &'a Ref,
    /// Whether it is wanted as one tensor, or as one for each replica that got rows.
    pub merged: bool,
}

/// The inputs of each replica.
type Feeds = Vec<Vec<Tensor>>;

/// How the replicas' tensors become one.
enum Merge {
    /// For parameters and buffers.
    First,
    Join(i64),
    /// Weighted by rows.
    Mean,
}

/// Consecutive rows, the longer shares first. Only the one share of an empty batch is empty.
fn shares(rows: usize, replicas: usize) -> Vec<Range<usize>> {
    let count = replicas.min(rows).max(1);
    let start = |index: usize| index * (rows / count) + index.min(rows % count);
    (0..count).map(|index| start(index)..start(index + 1)).collect()
}

fn weighted_mean(parts: &[Tensor], shares: &[Range<usize>]) -> Result<Tensor> {
    let rows: usize = shares.iter().map(Range::len).sum();
    let mut terms = parts.iter().zip(shares).map(|(part, share)| part.mul(share.len() as f64 / rows as f64));
    let first = terms.next().expect("there is a share")?;
    terms.try_fold(first, |sum, term| sum.add_(&term?))
}

impl Program {
    /// The size that replicas share out.
    pub fn batch_size(&self) -> Option<&Dim> {
        self.split().batch.as_ref()
    }

    /// Runs the program on up to `replicas` shares of the batch, side by side, and returns the tensors of
    /// each fetch. Nothing is written unless all succeed, and the state is then the first replica's.
    ///
    /// One feed is shared out by rows. Several are the shares themselves.
    pub fn run_replicas(
        &self,
        feeds: &[Vec<Tensor>],
        replicas: usize,
        fetches: &[Fetch],
    ) -> Result<Vec<Vec<Tensor>>> {
        directly(|| {
            let _turn = self.take_turn();
            let rule =
                |fetch: &Fetch| (fetch.merged && replicas > 1).then(|| self.merge_of(fetch)).transpose();
            let rules = fetches.iter().map(rule).collect::<Result<Vec<_>>>()?;
            let (shares, inputs) = self.share_out(feeds, replicas)?;
            let wanted = Vec::from_iter(fetches.iter().map(|fetch| fetch.value));
            let (results, mut writes): (Vec<_>, Vec<_>) =
                self.compute_shares(&inputs, &shares, &wanted)?.into_iter().unzip();

            let lasting: HashSet<_> = self.held.iter().map(|held| held.first).collect();
            let mut fetched = Vec::new();
            for (index, rule) in rules.into_iter().enumerate() {
                let mut parts = Vec::from_iter(results.iter().map(|tensors| tensors[index].clone()));
                match rule.filter(|_| parts.len() > 1) {
                    Some(Merge::Join(dim)) => parts = vec![Tensor::cat_with(&parts, dim)?],
                    Some(Merge::Mean) if parts.iter().any(|part| part.shape() != parts[0].shape()) => {
                        let name = fetches[index].name;
                        return Err(error!(
                            Value,
                            "the replicas' '{name}' cannot be merged: its shapes differ"
                        )
                        .hint("fetch it with return_merged=False"));
                    }
                    Some(Merge::Mean) => parts = vec![weighted_mean(&parts, &shares)?],
                    Some(Merge::First) => parts.truncate(1),
                    None => {}
                }
                // An optimiser's step must not show in a parameter that was fetched before it.
                if lasting.contains(&wanted[index].value) {
                    parts = parts.iter().map(|part| part.copy()).collect::<Result<_>>()?;
                }
                fetched.push(parts);
            }
            // An input that every replica got whole ends as the first one left it.
            let inputs = writes.iter_mut().rev().flat_map(|each| std::mem::take(&mut each.inputs)).collect();
            Writes { inputs, state: writes.swap_remove(0).state }.commit().map(|()| fetched)
        })
    }

    fn rows(&self, inputs: &[Tensor]) -> Result<usize> {
        let bindings = self.bind(inputs)?;
        let Some(batch) = self.batch_size() else {
            bail!(
                Value,
                "replicas share out the first dimension of the inputs, but no input has a dynamic one"
            );
        };
        Ok(batch.substitute(&bindings).known()? as usize)
    }

    /// The rows and the inputs of each replica that runs.
    fn share_out(&self, feeds: &[Vec<Tensor>], replicas: usize) -> Result<(Vec<Range<usize>>, Feeds)> {
        let count = feeds.len();
        ensure!(
            (1..=replicas).contains(&count),
            Value,
            "{count} batches cannot be dealt to {replicas} replicas"
        );
        if let [whole] = feeds {
            let shares = shares(if replicas > 1 { self.rows(whole)? } else { 0 }, replicas);
            let inputs = if shares.len() == 1 { feeds.to_vec() } else { self.split().cut(whole, &shares)? };
            return Ok((shares, inputs));
        }
        let (mut shares, mut inputs, mut start) = (Vec::new(), Vec::new(), 0);
        for (lane, feed) in feeds.iter().enumerate() {
            let rows = self.rows(feed).map_err(|error| error.within(format!("the batch of lane {lane}")))?;
            // A mean over no rows is NaN, which a weight of 0 would not remove.
            if rows > 0 || (start == 0 && lane == count - 1) {
                shares.push(start..start + rows);
                inputs.push(feed.clone());
            }
            start += rows;
        }
        Ok((shares, inputs))
    }

    fn compute_shares(
        &self,
        inputs: &[Vec<Tensor>],
        shares: &[Range<usize>],
        wanted: &[&Ref],
    ) -> Result<Vec<(Vec<Tensor>, Writes)>> {
        if shares.len() == 1 {
            return Ok(vec![self.compute(&inputs[0], wanted)?]);
        }
        let draws = self.nodes.iter().any(|node| node.op.is_random());
        let seed = if draws { Generator::global().draw(|engine| engine.next_u64()) } else { 0 };
        let modes = modes::get();
        let compute = |replica: usize| {
            let share = &shares[replica];
            let stream = Generator::new(seed.wrapping_add(replica as u64));
            Generator::redirect_global(&stream, || self.compute(&inputs[replica], wanted)).map_err(|error| {
                error.within(format!("replica {replica}, on rows {} to {}", share.start, share.end - 1))
            })
        };
        let outcomes = Vec::from_iter(shares.iter().map(|_| OnceLock::new()));
        pool::for_each(shares.len(), |replica| {
            outcomes[replica].get_or_init(|| host::assisting(|| modes::with(modes, || compute(replica))));
        });
        let (mut results, mut failures) = (Vec::new(), Vec::new());
        for outcome in outcomes.into_iter().filter_map(OnceLock::into_inner) {
            outcome.map(|result| results.push(result)).unwrap_or_else(|error| failures.push(error));
        }
        // One replica would have stopped at the earliest node, whichever rows were at fault.
        failures.sort_by_key(Error::position);
        first_failure(failures).map(|()| results)
    }

    fn merge_of(&self, Fetch { name, value, .. }: &Fetch) -> Result<Merge> {
        let shape = &value.placement.shape;
        let varies = |symbol: &str| {
            self.split().counts.contains(&Dim::symbol(symbol))
                || self.sizes.iter().any(|size| size.symbol == symbol)
        };
        let varying =
            Vec::from_iter((0..shape.len()).filter(|&dim| shape[dim].symbols().into_iter().any(varies)));
        let reason = match varying[..] {
            // Of a size such as `2*batch`, nothing says that its positions are in the order of the rows.
            [dim]
                if shape[dim]
                    .symbols()
                    .into_iter()
                    .any(|symbol| varies(symbol) && shape[dim] == Dim::symbol(symbol)) =>
            {
                return Ok(Merge::Join(dim as i64));
            }
            [dim] => format!("its size {} is not a number of rows", shape[dim]),
            [] if self.held.iter().any(|held| [held.first, held.last].contains(&value.value)) => {
                return Ok(Merge::First);
            }
            [] if value.dtype.is_float() || value.dtype.is_complex() => return Ok(Merge::Mean),
            [] => format!("it has no rows to join, and {} has no mean", value.dtype),
            _ => format!("several of its sizes, {shape:?}, differ between them"),
        };
        Err(error!(Value, "the replicas' '{name}' cannot be merged: {reason}")
            .hint("fetch it with return_merged=False"))
    }
}
