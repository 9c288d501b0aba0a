//! Sums of products over labelled dimensions, computed two operands at a time.

use smallvec::SmallVec;

use super::product::Product;
use davy_core::prelude::*;

/// Names a dimension. It is below 128.
pub type Label = usize;
pub type Labels = SmallVec<[Label; 6]>;

/// Up to this many operands, the order with the fewest multiplications is found.
const MAX_SEARCHED: usize = 8;
/// With more operands than this, they are taken from left to right.
const MAX_REORDERED: usize = 12;

/// A tensor with a label for each dimension.
pub struct Term {
    pub tensor: Tensor,
    pub labels: Labels,
}

fn set_of(labels: &[Label]) -> u128 {
    labels.iter().fold(0, |set, label| set | 1 << label)
}

fn has(set: u128, label: Label) -> bool {
    set >> label & 1 == 1
}

impl Term {
    fn set(&self) -> u128 {
        set_of(&self.labels)
    }

    fn position(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn among(&self, set: u128) -> Labels {
        self.labels.iter().copied().filter(|&label| has(set, label)).collect()
    }

    /// The sizes of these labels, with 1 for those that it lacks.
    fn sizes(&self, labels: &[Label]) -> Shape {
        labels
            .iter()
            .map(|&label| self.position(label).map_or(1.into(), |dim| self.tensor.shape()[dim].clone()))
            .collect()
    }

    /// The tensor with its dimensions in the order that they have in `labels`.
    fn ordered(&self, labels: &[Label]) -> Result<Tensor> {
        let order: SmallVec<[i64; 6]> =
            labels.iter().filter_map(|&label| Some(self.position(label)? as i64)).collect();
        if order.is_sorted() { Ok(self.tensor.clone()) } else { self.tensor.permute(&order) }
    }

    /// Takes out the dimensions of `gone` with `remove`.
    fn without(&mut self, gone: u128, remove: impl Fn(&Tensor, &[i64]) -> Result<Tensor>) -> Result<()> {
        let dims: SmallVec<[i64; 6]> =
            (0..).zip(&self.labels).filter(|(_, label)| has(gone, **label)).map(|(dim, _)| dim).collect();
        if !dims.is_empty() {
            (self.tensor, self.labels) = (remove(&self.tensor, &dims)?, self.among(!gone));
        }
        Ok(())
    }

    /// Multiplies, and sums over the shared labels that are not `kept`.
    fn times(&self, other: &Term, kept: u128) -> Result<Term> {
        let shared = self.set() & other.set();
        let (batch, summed) = (self.among(shared & kept), self.among(shared & !kept));
        let (rows, columns) = (self.among(!shared), other.among(!shared));
        if summed.is_empty() {
            let labels: Labels = [&self.labels[..], &columns].concat().into();
            let [left, right] =
                [self, other].map(|term| term.ordered(&labels)?.reshape(&term.sizes(&labels)));
            return Ok(Term { tensor: left?.mul(&right?)?, labels });
        }
        let matrices = |term: &Term, first: &[Label], second: &[Label]| {
            let mut shape = term.sizes(&batch);
            shape.extend([first, second].map(|labels| Dim::product(&term.sizes(labels))));
            term.ordered(&[&batch, first, second].concat())?.reshape(&shape)
        };
        let product = Product::PLAIN.of(
            &matrices(self, &rows, &summed)?,
            &matrices(other, &summed, &columns)?,
            None,
        )?;
        let shape = [&self.sizes(&batch)[..], &self.sizes(&rows), &other.sizes(&columns)].concat();
        Ok(Term { tensor: product.reshape(&shape)?, labels: [&batch[..], &rows, &columns].concat().into() })
    }
}

/// A pair of terms with which the cheapest order begins. `sets` are their labels, and `elements` counts
/// those of a set of labels. A group of terms is a set of bits.
fn cheapest_start(sets: &[u128], output: u128, elements: impl Fn(u128) -> f64) -> (usize, usize) {
    let all = (1usize << sets.len()) - 1;
    let mut labels = vec![0; all + 1];
    for group in 1..=all {
        labels[group] = labels[group & (group - 1)] | sets[group.trailing_zeros() as usize];
    }
    let kept = |group: usize| labels[group] & (output | labels[all ^ group]);
    // For each group, the cost of its product, and the first pair to multiply.
    let mut best = vec![(0.0, None); all + 1];
    for group in (1..=all).filter(|group| !group.is_power_of_two()) {
        let smaller = |part: &usize| Some(part.wrapping_sub(1) & group);
        // Each split once, with the last term on the right.
        let lefts = std::iter::successors(Some(group), smaller).take_while(|&left| left > 0);
        let splits = lefts.map(|left| (left, group ^ left)).filter(|(left, right)| left < right);
        let plans = splits.map(|(left, right)| {
            let own = (left.trailing_zeros() as usize, right.trailing_zeros() as usize);
            let cost = best[left].0 + best[right].0 + elements(kept(left) | kept(right));
            (cost, best[left].1.or(best[right].1).or(Some(own)))
        });
        best[group] = plans.min_by(|a, b| f64::total_cmp(&a.0, &b.0)).expect("two terms can be split");
    }
    best[all].1.expect("there are two terms")
}

/// Multiplies the terms and sums over every label that is not in `output`. No term repeats a label,
/// and sizes of 1 broadcast. `describe` names a label in an error.
pub fn contract(
    mut terms: Vec<Term>,
    output: &[Label],
    describe: &dyn Fn(Label) -> String,
) -> Result<Tensor> {
    let (mut sizes, mut long) = (vec![Dim::from(1); 128], 0);
    for Term { tensor, labels } in &terms {
        for (&label, size) in labels.iter().zip(tensor.shape()).filter(|(_, size)| **size != 1) {
            let fits = !has(long, label) || size.require_eq(&sizes[label]);
            ensure!(
                fits,
                Runtime,
                "{} has the size {} in one operand and {size} in another",
                describe(label),
                sizes[label]
            );
            (sizes[label], long) = (size.clone(), long | 1 << label);
        }
    }
    for term in &mut terms {
        let ones = term.labels.iter().zip(term.tensor.shape()).filter(|(_, size)| **size == 1);
        let broadcast = ones.fold(0, |set, (label, _)| set | 1 << label) & long;
        term.without(broadcast, |tensor, dims| tensor.squeeze_with(Some(dims)))?;
    }
    let (output_set, alone) = (set_of(output), terms.len() == 1);
    let (_, repeated) =
        terms.iter().fold((0, 0), |(seen, repeated), term| (seen | term.set(), repeated | seen & term.set()));
    // A sum within one operand widens integers, and the other operands follow.
    let widens = long & !(output_set | repeated) != 0;
    for term in &mut terms {
        if widens && !term.tensor.dtype().is_float_or_complex() {
            term.tensor = term.tensor.to_dtype(DType::Int64)?;
        }
        let dtype = Some(term.tensor.dtype()).filter(|_| !alone);
        term.without(!(output_set | repeated), |tensor, dims| tensor.sum_with(Some(dims), false, dtype))?;
    }

    let elements = |set: u128| -> f64 {
        let rests = std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)));
        let labels = rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize);
        labels.map(|label| sizes[label].get().unwrap_or(64) as f64).product()
    };
    while terms.len() > 1 {
        let kept = |(i, j): (usize, usize)| {
            let others = terms.iter().enumerate().filter(|&(index, _)| index != i && index != j);
            others.fold(output_set, |set, (_, term)| set | term.set())
        };
        let size = |&(i, j): &(usize, usize)| elements((terms[i].set() | terms[j].set()) & kept((i, j)));
        let candidates = if terms.len() <= MAX_REORDERED { terms.len() } else { 2 };
        let pairs = (1..candidates).flat_map(|j| (0..j).map(move |i| (i, j)));
        let (i, j) = if (3..=MAX_SEARCHED).contains(&terms.len()) {
            cheapest_start(&terms.iter().map(Term::set).collect::<Vec<_>>(), output_set, elements)
        } else {
            // Among many, the next pair is the one whose product is smallest.
            pairs.min_by(|a, b| size(a).total_cmp(&size(b))).expect("there are two terms")
        };
        terms[i] = terms[i].times(&terms[j], kept((i, j)))?;
        terms.remove(j);
    }
    terms[0].ordered(output)
}
