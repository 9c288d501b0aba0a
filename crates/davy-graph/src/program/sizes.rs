//! Finds the symbols' values for one run, and checks what the recording relied on.

use davy_core::dim::{Bindings, Condition};
use davy_core::{Device, Result, Tensor, ensure};

use super::Program;

impl Program {
    /// The values that the shapes of `inputs` give to the symbols.
    pub(super) fn bind(&self, inputs: &[Tensor]) -> Result<Bindings> {
        let names = || Vec::from_iter(self.inputs.iter().map(|input| &input.name[..])).join(", ");
        let (wanted, count) = (self.inputs.len(), inputs.len());
        ensure!(wanted == count, Type, "the program takes {wanted} tensors ({}), but got {count}", names());
        let mut bindings = Bindings::new();
        for (input, given) in self.inputs.iter().zip(inputs) {
            let (name, dtype, shape) = (&input.name, input.first.dtype, &input.first.placement.shape);
            ensure!(given.dtype() == dtype, Runtime, "input '{name}' must be {dtype}, not {}", given.dtype());
            ensure!(
                given.device() == Device::Cpu,
                Runtime,
                "input '{name}' must be on cpu, not {}",
                given.device()
            );
            ensure!(
                given.dim() == shape.len(),
                Runtime,
                "input '{name}' must have {} dimensions, as {shape:?} does, but has shape {:?}",
                shape.len(),
                given.shape()
            );
            for (dim, (wanted, size)) in shape.iter().zip(given.shape()).enumerate() {
                if let Some((symbol, scale, shift)) = wanted.as_linear()
                    && !bindings.contains_key(symbol)
                {
                    let value = (size - shift).floor_div(scale).known()?;
                    bindings.insert(symbol.into(), value);
                    ensure!(
                        wanted.substitute(&bindings) == *size,
                        Runtime,
                        "dimension {dim} of input '{name}' has size {size}, which is not of the form {wanted}"
                    );
                }
                ensure!(
                    wanted.substitute(&bindings) == *size,
                    Runtime,
                    "dimension {dim} of input '{name}' must have size {wanted}, but has {size}{}",
                    self.explain(wanted.symbols(), &bindings)
                );
            }
        }
        for symbol in &self.symbols {
            let range = symbol.min..=symbol.max.unwrap_or(i64::MAX);
            ensure!(
                bindings.get(&symbol.name).is_none_or(|value| range.contains(value)),
                Runtime,
                "the program was exported for {symbol}, which does not hold{}",
                self.explain([&symbol.name[..]], &bindings)
            );
        }
        Ok(bindings)
    }

    pub(super) fn check(&self, condition: &Condition, bindings: &Bindings) -> Result<()> {
        let [a, b] = condition.sides();
        ensure!(
            condition.holds_for(&|name| bindings.get(name).copied()) == Some(true),
            Runtime,
            "the program relies on {condition}, which does not hold{}",
            self.explain(&a.symbols() | &b.symbols(), bindings)
        );
        Ok(())
    }

    /// The end of a message: each symbol's value, and where it comes from.
    pub(super) fn explain<'a>(
        &self,
        symbols: impl IntoIterator<Item = &'a str>,
        bindings: &Bindings,
    ) -> String {
        let describe = |symbol: &str| match bindings.get(symbol) {
            Some(value) => format!("; {symbol} = {value} {}", self.source_of(symbol)),
            None => format!("; {symbol} has no value"),
        };
        symbols.into_iter().map(describe).collect()
    }

    fn source_of(&self, symbol: &str) -> String {
        for input in &self.inputs {
            if let Some(dim) =
                input.first.placement.shape.iter().position(|size| size.symbols().contains(symbol))
            {
                return format!("from dimension {dim} of input '{}'", input.name);
            }
        }
        let after = self.sizes.iter().find(|size| size.symbol == symbol).map_or(0, |size| size.after);
        let origin = after.checked_sub(1).and_then(|node| self.nodes.get(node)?.origin.as_ref());
        origin.map_or("from the data".into(), |origin| format!("from the data, after {origin}"))
    }
}
