use super::*;
use crate::testing::noise;

fn strides([_, heads, rows, columns]: [usize; 4], interleaved: bool) -> [usize; 4] {
    let (head, row) = if interleaved { (columns, heads * columns) } else { (rows * columns, columns) };
    [heads * rows * columns, head, row, 1]
}

fn offset(strides: [usize; 4], index: [usize; 4]) -> usize {
    strides.iter().zip(index).map(|(stride, i)| stride * i).sum()
}

/// The output and the three gradients by the definition, laid out as the operands are.
fn reference(a: &Attention, out_grad: Heads) -> [Vec<f64>; 4] {
    let at = |heads: Heads, index| f64::from(heads.data[offset(heads.strides, index)]);
    let [mut out, mut dq, mut dk, mut dv] =
        [out_grad, a.query, a.key, a.value].map(|heads| vec![0.0; heads.data.len()]);
    for index in 0..a.batch * a.heads * a.queries {
        let (b, h, i) = (index / a.queries / a.heads, index / a.queries % a.heads, index % a.queries);
        let g = h / a.group();
        let score = |j| {
            let dot: f64 = (0..a.features).map(|f| at(a.query, [b, h, i, f]) * at(a.key, [b, g, j, f])).sum();
            dot * f64::from(a.scale) + a.mask.map_or(0.0, |mask| at(mask, [b, h, i, j]))
        };
        let scores: Vec<f64> = (0..a.visible(i + 1)).map(score).collect();
        let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        if largest == f64::NEG_INFINITY {
            continue;
        }
        let sum: f64 = scores.iter().map(|score| (score - largest).exp()).sum();
        let weights: Vec<f64> = scores.iter().map(|score| (score - largest).exp() / sum).collect();
        let slope = |j| {
            (0..a.value_features).map(|f| at(out_grad, [b, h, i, f]) * at(a.value, [b, g, j, f])).sum::<f64>()
        };
        let mean: f64 = weights.iter().enumerate().map(|(j, weight)| weight * slope(j)).sum();
        for (j, weight) in weights.into_iter().enumerate() {
            for f in 0..a.value_features {
                out[offset(out_grad.strides, [b, h, i, f])] += weight * at(a.value, [b, g, j, f]);
                dv[offset(a.value.strides, [b, g, j, f])] += weight * at(out_grad, [b, h, i, f]);
            }
            let grad = weight * (slope(j) - mean) * f64::from(a.scale);
            for f in 0..a.features {
                dq[offset(a.query.strides, [b, h, i, f])] += grad * at(a.key, [b, g, j, f]);
                dk[offset(a.key.strides, [b, g, j, f])] += grad * at(a.query, [b, h, i, f]);
            }
        }
    }
    [out, dq, dk, dv]
}

fn computed(a: &Attention, out_grad: Heads) -> [Vec<f32>; 4] {
    let like = |data, heads: Heads| HeadsMut { data, strides: [0, 1, 2].map(|dim| heads.strides[dim]) };
    let [mut out, mut dq, mut dk, mut dv] =
        [out_grad, a.query, a.key, a.value].map(|heads| vec![f32::NAN; heads.data.len()]);
    let mut totals = vec![[f32::NAN; 2]; a.batch * a.heads * a.queries];
    a.forward(HeadsMut { data: &mut out, strides: [0, 1, 2].map(|dim| out_grad.strides[dim]) }, &mut totals)
        .unwrap();
    let grads = [like(&mut dq, a.query), like(&mut dk, a.key), like(&mut dv, a.value)];
    a.backward(Heads { data: &out, ..out_grad }, &totals, out_grad, grads).unwrap();
    [out, dq, dk, dv]
}

#[test]
fn values_and_gradients_match_the_definition_on_any_number_of_threads() {
    let shapes = [
        [4, 2, 1, 37, 16, 24],
        [3, 3, 1, 300, 64, 64],
        [2, 1, 5, 3, 7, 9],
        [2, 2, 40, 70, 32, 16],
        [2, 1, 70, 20, 5, 33],
        [1, 1, 275, 290, 8, 8],
        [2, 2, 9, 0, 4, 4],
        [2, 2, 2, 0, 4, 4],
        [2, 1, 0, 3, 4, 4],
        [1, 1, 9, 3, 0, 4],
        [1, 1, 9, 3, 4, 0],
    ];
    for ([heads, key_heads, queries, keys, features, value_features], case) in
        shapes.into_iter().flat_map(|shape| (0..6).map(move |case| (shape, case)))
    {
        let (batch, causal, interleaved) = (2, case % 2 == 1, case % 4 < 2);
        let shapes = [
            [batch, heads, queries, features],
            [batch, key_heads, keys, features],
            [batch, key_heads, keys, value_features],
            [batch, heads, queries, value_features],
        ];
        let data = [0, 1, 2, 3].map(|i| noise::<f32>(shapes[i].iter().product(), 1000 * i as u64));
        let [query, key, value, out_grad] =
            [0, 1, 2, 3].map(|i| Heads { data: &data[i], strides: strides(shapes[i], interleaved) });
        // Scattered holes, and a first row that is masked out in full.
        let mut mask = noise::<f32>(batch * heads * (queries + 1) * keys, 5);
        mask.iter_mut()
            .enumerate()
            .filter(|(i, x)| *i < keys || **x > 1.0)
            .for_each(|(_, x)| *x = f32::NEG_INFINITY);
        let mask_strides = [None, Some([keys, 0, 0, 1]), Some([0, queries * keys, keys, 1])][case / 2];
        let mask = mask_strides.map(|strides| Heads { data: &mask, strides });
        let (level, scale) = (Level::current(), 0.3);
        let attention = Attention {
            level,
            batch,
            heads,
            key_heads,
            queries,
            keys,
            features,
            value_features,
            query,
            key,
            value,
            mask,
            causal,
            scale,
        };
        let expected = reference(&attention, out_grad);
        for level in Level::available() {
            let run = || computed(&Attention { level, ..attention }, out_grad);
            let results = run();
            for (&got, expected) in results.iter().flatten().zip(expected.iter().flatten()) {
                let close = (f64::from(got) - expected).abs() <= 3e-5 * (1.0 + expected.abs());
                assert!(close, "{got} for {expected}: {} {shapes:?}, case {case}", level.name());
            }
            // Inside a task, everything runs on one thread.
            crate::pool::for_each(2, |task| assert!(task == 1 || run() == results));
        }
    }
}
