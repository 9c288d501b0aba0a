//! Checks that many ops share. Those of values are ops, which a graph keeps and runs in their place.

use davy_core::prelude::*;

pub(crate) fn check_floats(operand: &Tensor) -> Result<()> {
    ensure!(operand.dtype().is_float(), NotImplemented, "this op needs floats, not {}", operand.dtype());
    Ok(())
}

/// What a code other than zero means.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fault {
    Singular,
    NotPositiveDefinite,
    RankDeficient,
    DependsOnPhase,
    WindowGap,
}

impl Fault {
    fn error(self, code: i64) -> Error {
        match self {
            Fault::Singular => {
                error!(LinAlg, "the matrix is singular: diagonal element {code} of its factor is zero")
            }
            Fault::NotPositiveDefinite => {
                error!(
                    LinAlg,
                    "the matrix is not positive-definite: its leading minor of order {code} is not"
                )
            }
            Fault::RankDeficient => {
                error!(LinAlg, "the driver 'gels' needs full rank, but the matrix is {code} short")
                    .hint("the other drivers take any matrix")
            }
            Fault::DependsOnPhase => {
                error!(
                    Runtime,
                    "the loss depends on the phases of complex eigenvectors or singular vectors, which are arbitrary"
                )
            }
            Fault::WindowGap => error!(
                Runtime,
                "the squared windows must overlap to more than zero, but do not at {code} points"
            )
            .hint("use a shorter hop_length, or center=True with a window that ends in zero"),
        }
    }
}

/// Names the item of a batch with `rank` dimensions.
pub(crate) fn in_item(error: Error, index: usize, rank: usize) -> Error {
    if rank == 0 { error } else { error.within(format_args!("batch element {index}")) }
}

/// Takes values, and beside each a mark. It refuses the first value whose mark is wrong.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Require {
    /// The marks must be true. The text is the rule that a value has broken otherwise.
    Rule(String),
    /// The marks must be zero. The values are codes, one for each item of a batch.
    Fault(Fault),
}

impl Require {
    fn wanted_mark(&self) -> bool {
        matches!(self, Require::Rule(_))
    }

    fn error(&self, value: f64, at: usize, rank: usize) -> Error {
        match self {
            Require::Rule(rule) => error!(Runtime, "{rule}, not {value}"),
            Require::Fault(fault) => in_item(fault.error(value as i64), at, rank),
        }
    }
}

#[typetag::serde(name = "require")]
impl Primitive for Require {
    fn name(&self) -> &'static str {
        match self {
            Require::Rule(_) => "require",
            Require::Fault(Fault::Singular | Fault::NotPositiveDefinite | Fault::RankDeficient) => "linalg",
            Require::Fault(Fault::DependsOnPhase) => "backward",
            Require::Fault(Fault::WindowGap) => "istft",
        }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let paired = matches!(inputs, [values, marks] if Dim::require_all_eq(values.shape(), marks.shape()));
        ensure!(paired, Runtime, "a check takes two tensors of one shape");
        Spec::new(DType::Bool, shape![]).zeroed().only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], _: &mut [ViewMut]) -> Result<()> {
        match inputs[1].dense::<Bool>()?.iter().position(|mark| mark.get() != self.wanted_mark()) {
            Some(at) => Err(self.error(inputs[0].dense::<f64>()?[at], at, inputs[0].sizes().len())),
            None => Ok(()),
        }
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (check, values, marks) = (self.clone(), call.inputs[0], call.inputs[1].to(DType::Bool));
        let (kept, rank) = (if self.wanted_mark() { marks } else { !marks }, values.rank());
        call.builder.require(kept, &[values, call.builder.numbered(&values.shape())], move |found| {
            check.error(found[0].to(), found[1].to::<i64>() as usize, rank)
        });
        kept.alike(0).only()
    }
}

/// Refuses the first of `values` for which `kept` is false, as "`rule`, not 3".
pub(crate) fn require(values: &Tensor, kept: &Tensor, rule: &str) -> Result<()> {
    apply(Require::Rule(rule.to_owned()), &[&values.detach(), kept]).map(drop)
}

/// Fails unless `codes`, one for each item of a batch, are all zero.
pub(crate) fn require_none(fault: Fault, codes: &Tensor) -> Result<()> {
    apply(Require::Fault(fault), &[codes, codes]).map(drop)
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
