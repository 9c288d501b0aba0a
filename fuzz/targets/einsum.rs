//! Equations of `einsum`, on operands of ones that are shaped to suit them. The first byte may spoil one.

#![no_main]

use std::collections::HashSet;

use davy_core::{DType, Dim, Tensor, shape};
use davy_fuzz::accepted;
use davy_ops::MatmulOps;

/// Few letters have more than one element, so that no result is large.
fn size_of_letter(letter: char) -> i64 {
    match letter {
        'i' | 'j' | 'B' => 2,
        'k' => 3,
        'z' => 0,
        _ => 1,
    }
}

/// Each space in a term with `...` adds a dimension to that.
fn shape_of(term: &str) -> Vec<Dim> {
    let sizes =
        |part: &str| Vec::from_iter(part.chars().filter(char::is_ascii_alphabetic).map(size_of_letter));
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    let unnamed = if before == term { 0 } else { term.matches(' ').count() };
    [sizes(before), vec![1; unnamed], sizes(after)].concat().into_iter().map(Dim::from).collect()
}

fn evaluate(spoiler: u8, equation: &str) -> Option<()> {
    let terms = equation.split("->").next()?;
    let mut shapes = Vec::from_iter(terms.split(',').map(shape_of));
    let spoiled =
        shapes.get_mut(usize::from(spoiler / 4)).map(|shape| match (spoiler % 4, shape.first_mut()) {
            (0, _) => shape.push(2.into()),
            (size, Some(first)) => *first = i32::from(size).into(),
            _ => {}
        });
    let one = Tensor::from_slice(&[1.0f64], shape![]).unwrap();
    let operands = shapes.iter().map(|shape| one.expand(shape).ok()).collect::<Option<Vec<_>>>()?;
    let result = accepted(Tensor::einsum(equation, &operands))?;
    if spoiled.is_none() {
        let products: i64 = HashSet::<_>::from_iter(terms.chars()).into_iter().map(size_of_letter).product();
        let sum = result.sum().and_then(|sum| sum.to_dtype(DType::Int64)?.to_vec::<i64>());
        assert_eq!(sum.unwrap(), [products]);
    }
    Some(())
}

libfuzzer_sys::fuzz_target!(init: davy_fuzz::limit_memory(), |input: &[u8]| {
    if let [spoiler, equation @ ..] = input {
        evaluate(*spoiler, &String::from_utf8_lossy(equation));
    }
});
