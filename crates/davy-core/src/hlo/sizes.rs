//! Symbolic sizes as int64 values, in the ops that shape refinement can fold.

use super::builder::{Type, list, quoted};
use super::{Array, Builder};
use crate::dim::{Factor, Opaque};
use crate::{DType, Dim};

impl Builder {
    /// The value that `key` names, computed once, at the top of the function.
    fn remembered<'a>(&'a self, key: String, compute: &dyn Fn() -> Array<'a>) -> Array<'a> {
        if let Some(&id) = self.state.borrow().sizes.get(&key) {
            return Array { builder: self, id };
        }
        let before = self.state.borrow().lines.len();
        let array = compute();
        let state = &mut *self.state.borrow_mut();
        state.size_lines.extend(state.lines.drain(before..));
        state.sizes.insert(key, array.id);
        array
    }

    /// The size that a dimension of an argument has when the function runs.
    pub fn measure<'a>(&'a self, argument: Array<'a>, dim: usize) -> Array<'a> {
        let attribute = format!("dimension = {dim} : i64");
        let size = || self.op("get_dimension_size", &[argument], &attribute, Type::new(DType::Int32, &[]));
        self.remembered(format!("{} {dim}", argument.id), &|| size().to(DType::Int64))
    }

    /// Gives a symbol its value, unless it has one. It must have one before any size uses it.
    pub fn bind<'a>(&'a self, symbol: &str, compute: &dyn Fn() -> Array<'a>) {
        self.remembered(quoted(symbol), compute);
    }

    pub fn size(&self, size: &Dim) -> Array<'_> {
        let Dim::Symbolic(polynomial) = size else {
            return self.constant(DType::Int64, size.get().unwrap_or(-1));
        };
        self.remembered(format!("{polynomial:?}"), &|| {
            let terms = polynomial.terms().filter_map(|(factors, coefficient)| {
                let factors = Vec::from_iter(factors.iter().map(|factor| self.factor(factor)));
                let number = (coefficient != 1 || factors.is_empty()).then(|| self.size(&coefficient.into()));
                factors.into_iter().chain(number).reduce(|a, b| a * b)
            });
            terms.reduce(|a, b| a + b).expect("a symbolic size has a term")
        })
    }

    fn factor(&self, factor: &Factor) -> Array<'_> {
        let (function, [a, b]) = match factor {
            Factor::Symbol(name) => return self.remembered(quoted(name), &|| self.size(&Dim::Overflow)),
            Factor::Call(function, both) => (function, &**both),
        };
        let [a, b] = [a, b].map(|side| self.size(&Some(side.clone()).into()));
        match function {
            Opaque::Min => a.min(b),
            Opaque::Max => a.max(b),
            // A zero divisor comes only with empty tensors, or with a broken condition.
            Opaque::FloorDiv => a.floor_div(b.when(b.ne(0), 1)),
            Opaque::Modulo => a.modulo(b.when(b.ne(0), 1)),
        }
    }

    /// Sizes as one vector.
    pub(super) fn sizes(&self, sizes: &[Dim]) -> Array<'_> {
        let each = |size: &Dim| self.size(size).reshape(&[1.into()]);
        let joined = || Array::cat(&Vec::from_iter(sizes.iter().map(each)), 0);
        self.remembered(format!("[{}]", list(sizes.iter().map(|size| quoted(&size.to_string())))), &joined)
    }

    /// Has refinement refuse sizes for which `holds` is false. `{0}` in `message` is the first of `values`.
    pub fn assert(&self, holds: Array, values: &[Array], message: &str) {
        let attributes = format!(
            "call_target_name = \"shape_assertion\", has_side_effect = true, error_message = {}",
            quoted(message)
        );
        self.emit("custom_call", &[&[holds], values].concat(), &attributes, Vec::new(), Vec::new());
    }
}
