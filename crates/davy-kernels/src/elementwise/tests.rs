use super::*;
use crate::layout::Layout;
use crate::testing::laid_out;

const DIFFERENCE: Loop = Loop {
    update: Some(|output, inputs| each_in_place(output, inputs, |[a, b]: [f32; 2]| a - b)),
    ..Loop::plain(|output, inputs| each(output, inputs, |[a, b]: [f32; 2]| a - b), DType::Float32)
};

fn check<T: Element + PartialEq>(layout: &Layout, other: &Layout, in_place: bool) {
    let before: Vec<T> = (0..layout.extent() as i64).map(|i| T::from_i64(i % 101)).collect();
    let given: Vec<f32> = (0..other.extent()).map(|i| (i % 13) as f32).collect();
    let (mut got, mut expected) = (before.clone(), before.clone());
    for (to, from) in layout.offsets().zip(other.offsets()) {
        expected[to] = (before[to].cast::<f32>() - given[from]).cast();
    }
    let own = Source::View(View::new(cast_slice(&before), layout, T::DTYPE));
    let other = Source::View(View::new(cast_slice(&given), other, DType::Float32));
    let sources = [if in_place { Source::Output } else { own }, other];
    map(&mut ViewMut::new(cast_slice_mut(&mut got), layout, T::DTYPE), &sources, DType::Float32, DIFFERENCE);
    assert!(got == expected, "{} in {layout:?}", T::DTYPE);
}

#[test]
fn any_layouts_and_types_match_a_plain_loop() {
    for sizes in [[1, 1], [7, 5], [67, 601]] {
        let layouts = [([0, 1], 0), ([0, 1], 3), ([1, 0], 0), ([1, 0], 2)]
            .map(|(order, gap)| laid_out(&sizes, &order, gap));
        for case in 0..32 {
            let (layout, other, in_place) = (&layouts[case % 4], &layouts[case / 4 % 4], case < 16);
            check::<f32>(layout, other, in_place);
            check::<f64>(layout, other, in_place);
        }
    }
}

#[test]
fn a_loop_of_one_operand_reaches_every_element() {
    for len in 0..70 {
        let (given, mut got) = (Vec::from_iter(0..len), vec![-1_i32; len as usize]);
        each(cast_slice_mut(&mut got), &[cast_slice(&given)], |[x]: [i32; 1]| 2 * x);
        assert!(got.into_iter().eq((0..len).map(|x| 2 * x)));
    }
}

#[test]
fn a_streamed_result_is_whole() {
    let layout = laid_out(&[2 * stream::UNCACHED / 8 + 5], &[0], 0);
    let mut got = vec![0_i64; layout.numel()];
    fill(&mut ViewMut::new(cast_slice_mut(&mut got), &layout, DType::Int64), Constant::new(-7_i64));
    assert!(got.iter().all(|&x| x == -7));
}
