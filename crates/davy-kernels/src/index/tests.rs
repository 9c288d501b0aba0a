use bytemuck::{cast_slice, cast_slice_mut};

use super::*;
use crate::dtype::DType::Int64;
use crate::testing::{Dice, laid_out};

/// `places` has the offset in `tensor` of each selected element.
fn check(selection: &Selection, tensor: &Layout, selected: &Layout, places: &[usize]) {
    let mut data: Vec<i64> = (0..tensor.extent() as i64).collect();
    let (mut taken, mut expected) = (vec![-1_i64; places.len()], data.clone());
    let mut output = ViewMut::new(cast_slice_mut(&mut taken), selected, Int64);
    selection.take(View::new(cast_slice(&data), tensor, Int64), &mut output);
    let mut target = ViewMut::new(cast_slice_mut(&mut data), tensor, Int64);
    selection.put(&mut target, output.view(), Combine::Add).unwrap();
    places.iter().for_each(|&place| expected[place] += place as i64);
    assert!(taken.iter().zip(places).all(|(&value, &place)| value == place as i64) && data == expected);
}

#[test]
fn taking_and_adding_match_plain_loops() {
    let mut dice = Dice(1);
    for (sizes, case) in
        [[1, 1], [5, 3], [300, 150]].into_iter().flat_map(|sizes| (0..8).map(move |case| (sizes, case)))
    {
        let (dim, tensor) = (case % 2, laid_out(&sizes, &[[0, 1], [1, 0]][case / 2 % 2], case / 4));
        let selected = tensor.packed();
        let indices: Vec<i64> = (0..selected.numel()).map(|_| dice.below(sizes[dim]) as i64).collect();
        let places = |pick: &dyn Fn(usize, usize) -> i64| {
            Vec::from_iter((0..selected.numel()).map(|at| {
                let mut position = [at / sizes[1], at % sizes[1]];
                position[dim] = pick(at, position[dim]) as usize;
                position[0] * tensor.strides()[0] + position[1] * tensor.strides()[1]
            }))
        };
        let along =
            Selection::along(&tensor, dim, View::new(cast_slice(&indices), &selected, Int64)).unwrap();
        check(&along, &tensor, &selected, &places(&|at, _| indices[at]));
        let line = laid_out(&[sizes[dim]], &[0], 0);
        let blocks =
            Selection::blocks(&tensor, dim, &[View::new(cast_slice(&indices), &line, Int64)], false).unwrap();
        check(&blocks, &tensor, &selected, &places(&|_, own| indices[own]));
    }
}
