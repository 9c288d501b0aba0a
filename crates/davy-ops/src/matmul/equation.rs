//! The equations of `einsum`.

use super::contraction::{Label, Labels, Term, contract};
use davy_core::prelude::*;

/// A label is an index in here, or else counts on through the dimensions under `...`, last first.
const LETTERS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

const LONGEST_EQUATION: usize = 1 << 16;
/// Each product looks at all the operands that are left.
const MOST_OPERANDS: usize = 1024;

/// The letters of one operand, and where among them its `...` stands.
struct Subscripts {
    letters: Labels,
    ellipsis: Option<usize>,
}

impl Subscripts {
    fn parse(text: &str) -> Result<Subscripts> {
        let (before, after) =
            text.split_once("...").map_or((text, None), |(before, after)| (before, Some(after)));
        let read = |part: &str| -> Result<Labels> {
            let label = |symbol: char| {
                LETTERS.iter().position(|&letter| char::from(letter) == symbol).ok_or_else(|| {
                    error!(
                        Runtime,
                        "subscripts are letters and at most one '...', but '{text}' has '{symbol}'"
                    )
                })
            };
            part.chars().filter(|&symbol| symbol != ' ').map(label).collect()
        };
        let mut letters = read(before)?;
        let ellipsis = after.map(|_| letters.len());
        letters.extend(read(after.unwrap_or_default())?);
        Ok(Subscripts { letters, ellipsis })
    }

    /// The labels when `...` stands for this many dimensions.
    fn labels(&self, unnamed: usize) -> Labels {
        let mut labels = self.letters.clone();
        if let Some(place) = self.ellipsis {
            labels.insert_many(place, (LETTERS.len()..LETTERS.len() + unnamed).rev());
        }
        labels
    }
}

fn describe(label: Label) -> String {
    match LETTERS.get(label) {
        Some(&letter) => format!("the subscript '{}'", char::from(letter)),
        None => format!("dimension -{} of '...'", label - LETTERS.len() + 1),
    }
}

/// Takes the diagonal over each label that is repeated.
fn diagonals(mut tensor: Tensor, mut labels: Labels) -> Result<Term> {
    let repeat = |labels: &Labels| {
        (0..labels.len()).find_map(|j| Some((labels[..j].iter().position(|&label| label == labels[j])?, j)))
    };
    while let Some((i, j)) = repeat(&labels) {
        let (first, second) = (&tensor.shape()[i], &tensor.shape()[j]);
        ensure!(
            first.require_eq(second),
            Runtime,
            "{} is repeated in one operand with the sizes {first} and {second}",
            describe(labels[i])
        );
        tensor = tensor.diagonal_with(0, i as i64, j as i64)?;
        let label = labels.remove(j);
        labels.remove(i);
        labels.push(label);
    }
    Ok(Term { tensor, labels })
}

pub fn evaluate(equation: &str, operands: &[Tensor]) -> Result<Tensor> {
    let (length, given) = (equation.len(), operands.len());
    ensure!(
        length <= LONGEST_EQUATION,
        Runtime,
        "the equation has {length} bytes, but the limit is {LONGEST_EQUATION}"
    );
    ensure!(given <= MOST_OPERANDS, Runtime, "there are {given} operands, but the limit is {MOST_OPERANDS}");
    let (inputs, output) =
        equation.split_once("->").map_or((equation, None), |(inputs, output)| (inputs, Some(output)));
    let count = inputs.split(',').count();
    ensure!(count == given, Runtime, "'{equation}' has {count} operands, but {given} were given");
    let (mut terms, mut uses, mut most_unnamed) = (Vec::new(), [0usize; LETTERS.len()], 0);
    for (text, operand) in inputs.split(',').zip(operands) {
        let subscripts = Subscripts::parse(text)?;
        let unnamed = operand.dim().checked_sub(subscripts.letters.len());
        let Some(unnamed) = unnamed.filter(|&unnamed| unnamed == 0 || subscripts.ellipsis.is_some()) else {
            bail!(Runtime, "the subscripts '{text}' do not suit an operand of shape {:?}", operand.shape());
        };
        subscripts.letters.iter().for_each(|&letter| uses[letter] += 1);
        most_unnamed = most_unnamed.max(unnamed);
        terms.push(diagonals(operand.clone(), subscripts.labels(unnamed))?);
    }
    let output = match output {
        Some(text) => Subscripts::parse(text)?,
        None => Subscripts {
            letters: (0..LETTERS.len()).filter(|&letter| uses[letter] == 1).collect(),
            ellipsis: Some(0),
        },
    };
    for (index, &letter) in output.letters.iter().enumerate() {
        ensure!(
            uses[letter] > 0,
            Runtime,
            "{} is in the output of '{equation}', but in no operand",
            describe(letter)
        );
        ensure!(
            !output.letters[..index].contains(&letter),
            Runtime,
            "{} is repeated in the output of '{equation}'",
            describe(letter)
        );
    }
    contract(terms, &output.labels(most_unnamed), &describe)
}
