//! Errors that depend on values, as an op, so that a graph keeps them.

use davy_core::prelude::*;

use super::batch::in_item;

/// What a code other than zero means.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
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

#[derive(Serialize, Deserialize)]
struct Require(Fault);

#[typetag::serde(name = "require_zeros")]
impl Primitive for Require {
    fn name(&self) -> &'static str {
        match self.0 {
            Fault::Singular | Fault::NotPositiveDefinite | Fault::RankDeficient => "linalg",
            Fault::DependsOnPhase => "backward",
            Fault::WindowGap => "istft",
        }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        operands::<1>(inputs)?;
        Spec::new(DType::Bool, shape![0]).only()
    }

    fn is_fallible(&self) -> bool {
        true
    }

    fn cpu(&self, inputs: &[View], _: &mut [ViewMut]) -> Result<()> {
        let codes = inputs[0].dense::<i64>()?;
        let Some(index) = codes.iter().position(|&code| code != 0) else { return Ok(()) };
        Err(in_item(self.0.error(codes[index]), index, inputs[0].sizes().len()))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        let (codes, fault, rank) = (call.inputs[0].to(DType::Int64), self.0, call.inputs[0].rank());
        call.builder.require(codes.eq(0), &[codes, call.builder.numbered(&codes.shape())], move |found| {
            in_item(fault.error(found[0].to()), found[1].to::<i64>() as usize, rank)
        });
        codes.alike(0).only()
    }
}

/// Fails unless `codes`, one for each item of a batch, are all zero.
pub fn require_none(fault: Fault, codes: &Tensor) -> Result<()> {
    apply(Require(fault), &[codes]).map(drop)
}
