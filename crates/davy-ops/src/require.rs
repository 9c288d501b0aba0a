//! Checks of values, which a graph keeps and runs in their place.

use davy_core::prelude::*;

/// Takes values, and for each whether it keeps the rule.
#[derive(Serialize, Deserialize)]
struct Require {
    rule: String,
}

#[typetag::serde(name = "require")]
impl Primitive for Require {
    fn name(&self) -> &'static str {
        "require"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let paired = matches!(inputs, [values, kept] if Dim::require_all_eq(values.shape(), kept.shape()));
        ensure!(paired, Runtime, "a check takes two tensors of one shape");
        Spec::new(DType::Bool, shape![]).zeroed().only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], _: &mut [ViewMut]) -> Result<()> {
        match inputs[1].dense::<Bool>()?.iter().position(|kept| !kept.get()) {
            Some(at) => bail!(Runtime, "{}, not {}", self.rule, inputs[0].dense::<f64>()?[at]),
            None => Ok(()),
        }
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (rule, kept) = (self.rule.clone(), call.inputs[1].to(DType::Bool));
        call.builder.require(kept, &call.inputs[..1], move |found| {
            error!(Runtime, "{rule}, not {}", found[0].to::<f64>())
        });
        kept.alike(0).only()
    }
}

/// Refuses the first of `values` for which `kept` is false, as "`rule`, not 3".
pub(crate) fn require(values: &Tensor, kept: &Tensor, rule: &str) -> Result<()> {
    apply(Require { rule: rule.to_owned() }, &[&values.detach(), kept]).map(drop)
}

/// Checks of values that users ask for.
#[ops]
#[doc(hidden)]
impl RequireOps for Tensor {
    /// Raises if the one element is zero. In a graph, the check runs in its place.
    #[op(function, hidden, name = "_assert_async")]
    fn assert_nonzero(
        &self,
        #[default("the element must be other than zero")] assert_msg: &str,
    ) -> Result<()> {
        ensure!(
            self.numel().require_eq(1),
            Runtime,
            "the tensor must have one element, not shape {:?}",
            self.shape()
        );
        require(self, &self.ne(0)?, assert_msg)
    }
}
