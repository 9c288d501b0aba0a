use davy_core::dim::{Condition, Scope, Symbol};
use davy_core::{DType, Device, Dim, Options, Result, Tensor, shape};

fn meta(shape: &[Dim]) -> Result<Tensor> {
    Tensor::zeros_with(shape, Options::new(DType::Float32, Device::Meta))
}

fn collect_conditions<R>(body: impl FnOnce() -> R) -> (R, Vec<Condition>) {
    let scope = Scope::begin();
    (body(), scope.finish())
}

#[test]
fn simplified_sizes_keep_their_values() {
    let mut state = 1u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % bound
    };
    for _ in 0..1000 {
        let (n, m, scope) = (below(9) as i64, below(6) as i64, Scope::begin());
        let max = (below(2) == 0).then(|| n + below(3) as i64);
        scope.declare(&Symbol { name: "n".into(), min: (n - below(4) as i64).max(0), max }, n);
        scope.declare(&Symbol { name: "m".into(), min: 0, max: None }, m);
        let value_of = |name: &str| Some(if name == "n" { n } else { m });
        let mut pairs = vec![(Dim::symbol("n"), Dim::from(n)), (Dim::symbol("m"), m.into())];
        pairs.extend([-3, 1, 2, 4].map(|number| (Dim::from(number), Dim::from(number))));
        for _ in 0..8 {
            let (left, right, which) = (&pairs[below(pairs.len())], &pairs[below(pairs.len())], below(7));
            let combine = |a: &Dim, b: &Dim| {
                [a + b, a - b, a * b, a.floor_div(b), a.modulo(b), a.min(b), a.max(b)][which].clone()
            };
            let (symbolic, plain) = (combine(&left.0, &right.0), combine(&left.1, &right.1));
            let Some(expected) = plain.get() else { continue };
            assert_eq!(symbolic.value(&value_of), Some(expected), "{symbolic} with n = {n}, m = {m}");
            // Each answer narrows the ranges on which the later forms rest.
            let (other, number) = &pairs[below(pairs.len())];
            let ask = |a: &Dim, b: &Dim| {
                [Dim::require_le, Dim::require_eq, Dim::require_ne][which % 3](a, b.clone())
            };
            assert_eq!(
                ask(&symbolic, other),
                ask(&plain, number),
                "{symbolic} and {other} with n = {n}, m = {m}"
            );
            assert!(!symbolic.surely_lt(expected) && !Dim::from(expected).surely_lt(&symbolic));
            pairs.push((symbolic, plain));
        }
        assert!(scope.finish().iter().all(|condition| condition.holds_for(&value_of) == Some(true)));
    }
}

#[test]
fn the_sizes_of_deep_models_stay_small() -> Result<()> {
    let (n, m) = (Dim::symbol("n"), Dim::symbol("m"));
    let halved = (0..10).fold(n.clone(), |size, _| (size - 1).floor_div(2) + 1);
    assert_eq!(halved.to_string(), "((n + 1023)//1024)");
    let rest = (0..40).try_fold(meta(shape![&n])?, |x, _| x.slice(0, 1, i64::MAX))?;
    assert_eq!(rest.shape()[0].to_string(), "max(0, n - 40)");
    let odd = (0..10).try_fold(meta(shape![&n])?, |x, _| x.slice_with(0, 1, i64::MAX, 2))?;
    assert_eq!(odd.shape(), [n.floor_div(1024)]);
    // This form doubles at each step, so it must be given up.
    assert!(
        (0..60)
            .fold(n.clone(), |size, _| &size - size.floor_div(30))
            .known()
            .unwrap_err()
            .to_string()
            .contains("overflow")
    );
    assert_eq!(((&n - 2) * &m * 8).floor_div((&n - 2) * 2), &m * 4);
    assert!(n.floor_div(2).surely_le(&n) && n.min(&m).surely_le(n.max(3)) && !n.surely_le(&n * &m));
    assert!((&n - n.min(1)).require_eq((&n - 1).max(0)));
    Ok(())
}

#[test]
fn open_questions_follow_the_examples_and_are_assumed_of_data() {
    let scope = Scope::begin();
    let n = scope.declare(&Symbol { name: "n".into(), min: 1, max: Some(64) }, 5);
    let u = Dim::symbol("u0");
    assert_eq!((n.min(64), n.max(1)), (n.clone(), n.clone()));
    assert!(n.require_ge(1) && !n.require_le(3) && n.require_ge(2) && u.require_ne(0));
    assert_eq!(Condition::AtMost(1.into(), u.clone()).decide(), Some(true));
    assert_eq!(Condition::AtMost(u, n).decide(), None);
    assert_eq!(Vec::from_iter(scope.finish().iter().map(Condition::to_string)), ["n >= 4", "u0 != 0"]);
}

#[test]
fn shape_rules_and_derivatives_take_symbolic_sizes() -> Result<()> {
    let n = Dim::symbol("n");
    let x = meta(shape![&n, 6])?.requires_grad_(true)?;
    let y = Tensor::cat(&[x.clone(), x.mul(&meta(shape![6])?)?])?.t()?.reshape(shape![3, -1])?;
    assert_eq!(y.shape(), shape![3, &n * 4]);
    y.mean()?.backward()?;
    assert_eq!(x.grad().unwrap().shape(), shape![&n, 6]);
    Ok(())
}

#[test]
fn what_cannot_be_proved_becomes_a_condition() -> Result<()> {
    let (n, m) = (Dim::symbol("n"), Dim::symbol("m"));
    let (x, y) = (meta(shape![&n])?, meta(shape![&m])?);
    let (sum, conditions) = collect_conditions(|| x.add(&y));
    assert_eq!((sum?.shape(), &conditions[..]), (shape![&n], &[Condition::Equal(n.clone(), m)][..]));
    assert!(x.add(&y).is_err());
    assert!(collect_conditions(|| x.add(&meta(shape![&n + 1])?)).0.is_err());
    Ok(())
}

#[test]
fn no_memory_is_made_for_a_symbolic_or_overflowed_size() {
    assert!(Tensor::zeros(shape![Dim::symbol("n")]).unwrap_err().to_string().contains("symbolic"));
    let lost = (Dim::from(i64::MAX) + 2).floor_div(i64::MAX);
    assert!(meta(&[lost]).unwrap_err().to_string().contains("overflow"));
}
