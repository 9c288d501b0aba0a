use super::*;
use crate::dtype::Element;
use crate::layout::Layout;
use crate::testing::{Dice, laid_out};

fn check<T: Element + PartialEq>(to: &Layout, from: &Layout) {
    let given: Vec<T> = (0..from.extent() as i64).map(|i| T::from_i64(i + 1)).collect();
    let [mut got, mut expected] = [(); 2].map(|()| vec![T::zeroed(); to.extent()]);
    to.offsets().zip(from.offsets()).for_each(|(to, from)| expected[to] = given[from]);
    copy(
        &mut ViewMut::new(cast_slice_mut(&mut got), to, T::DTYPE),
        View::new(cast_slice(&given), from, T::DTYPE),
    );
    assert!(got == expected, "{} from {from:?} to {to:?}", T::DTYPE);
}

#[test]
fn any_layouts_match_a_plain_loop() {
    let mut dice = Dice(1);
    for _ in 0..240 {
        let sizes = [dice.pick(&[1, 2, 9]), dice.pick(&[1, 3, 64, 131]), dice.pick(&[1, 3, 16, 70])];
        let [to, from] = [(); 2].map(|()| {
            laid_out(&sizes, &dice.pick(&[[0, 1, 2], [0, 2, 1], [2, 0, 1], [1, 0, 2]]), dice.pick(&[0, 0, 3]))
        });
        dice.pick(&[check::<u8>, check::<f32>, check::<f64>])(&to, &from);
    }
}

#[test]
fn streamed_copies_are_whole() {
    let sizes = [stream::UNCACHED / 8 / 1001 + 1, 1001];
    for (order, gap) in [([0, 1], 0), ([0, 1], 3), ([1, 0], 0)] {
        check::<i64>(&laid_out(&sizes, &[0, 1], 0), &laid_out(&sizes, &order, gap));
    }
}
