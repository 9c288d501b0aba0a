//! Errors that depend on values. A device cannot raise, so it keeps the first failure in a small vector.

use super::arithmetic::common_shape;
use super::{Array, Builder};
use crate::{DType, Dim, Error, Scalar};

/// A status is the number of the first check that failed, or 0, and then that check's values.
pub const STATUS_LEN: usize = 4;

type Explain = Box<dyn Fn(&[Scalar]) -> Error + Send + Sync>;

struct Check {
    /// Whether each value is the bits of a float64.
    floats: Vec<bool>,
    explain: Explain,
}

/// The checks of a function, which are numbered from 1.
#[derive(Default)]
pub struct Checks(Vec<Check>);

#[derive(Default)]
pub(super) struct Status {
    pub checks: Checks,
    vector: Option<usize>,
    sound: Option<usize>,
}

impl Checks {
    /// The error that a status stands for.
    pub fn failure(&self, status: &[i64]) -> Option<Error> {
        let check = self.0.get(usize::try_from(*status.first()?).ok()?.checked_sub(1)?)?;
        let read = |(&word, &float): (&i64, &bool)| match float {
            true => Scalar::Float(f64::from_bits(word.cast_unsigned())),
            false => Scalar::Int(word),
        };
        Some((check.explain)(&Vec::from_iter(status[1..].iter().zip(&check.floats).map(read))))
    }
}

impl Builder {
    /// Fails at the first element where `kept` is false. `explain` gets up to three `values` from there.
    /// It cannot be used inside a loop.
    pub fn require<'a>(
        &'a self,
        kept: Array<'a>,
        values: &[Array<'a>],
        explain: impl Fn(&[Scalar]) -> Error + Send + Sync + 'static,
    ) {
        self.add_check(kept, values, Box::new(explain));
    }

    fn add_check<'a>(&'a self, kept: Array<'a>, values: &[Array<'a>], explain: Explain) {
        let shape = common_shape(&[&[kept], values].concat());
        let floats = Vec::from_iter(values.iter().map(|value| value.dtype().is_float_or_complex()));
        let word = |(value, &float): (&Array<'a>, &bool)| {
            value
                .to(if float { DType::Float64 } else { DType::Int64 })
                .bits_as(DType::Int64)
                .broadcast(&shape)
        };
        let mut arrays = vec![self.numbered(&shape).unless(kept, i64::MAX)];
        arrays.extend(values.iter().zip(&floats).map(word));
        let earlier = |a: &[Array<'a>], b: &[Array<'a>]| {
            let first = a[0].le(b[0]);
            a.iter().zip(b).map(|(a, &b)| a.when(first, b)).collect()
        };
        let starts = [Scalar::Int(i64::MAX); STATUS_LEN];
        let mut found = self.reduce(&arrays, &starts, (0..shape.len()).collect(), &earlier);
        let passed = found[0].reshape(&[]).eq(i64::MAX);
        found[0] = self.constant(DType::Int64, self.check_count() as i64 + 1);
        found.resize(STATUS_LEN, self.constant(DType::Int64, 0));
        let own = Vec::from_iter(found.iter().map(|word| word.reshape(&[Dim::from(1)])));
        let own = Array::cat(&own, 0).unless(passed, 0);
        let (vector, sound) = match self.status().zip(self.is_sound()) {
            Some((before, sound)) => (own.when(sound, before), sound & passed),
            None => (own, passed),
        };
        let status = &mut self.state.borrow_mut().status;
        status.checks.0.push(Check { floats, explain });
        (status.vector, status.sound) = (Some(vector.id), Some(sound.id));
    }

    pub fn check_count(&self) -> usize {
        self.state.borrow().status.checks.0.len()
    }

    /// `None` if there has been no check.
    pub fn status(&self) -> Option<Array<'_>> {
        self.state.borrow().status.vector.map(|id| Array { builder: self, id })
    }

    /// Whether all checks so far have passed; `None` if there has been none.
    pub fn is_sound(&self) -> Option<Array<'_>> {
        self.state.borrow().status.sound.map(|id| Array { builder: self, id })
    }
}
