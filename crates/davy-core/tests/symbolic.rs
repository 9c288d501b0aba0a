use davy_core::dim::{Condition, collect_conditions};
use davy_core::{DType, Device, Dim, Options, Result, Tensor, shape};

fn meta(shape: &[Dim]) -> Result<Tensor> {
    Tensor::zeros_with(shape, Options::new(DType::Float32, Device::Meta))
}

#[test]
fn simplified_sizes_keep_their_values() {
    let mut state = 1u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % bound
    };
    for _ in 0..500 {
        let (n, m) = (below(6) as i64, below(6) as i64);
        let mut pairs = vec![(Dim::symbol("n"), Dim::from(n)), (Dim::symbol("m"), m.into())];
        pairs.extend([-3, 2, 4].map(|number| (Dim::from(number), Dim::from(number))));
        for _ in 0..8 {
            let (left, right, which) = (&pairs[below(pairs.len())], &pairs[below(pairs.len())], below(7));
            let combine = |a: &Dim, b: &Dim| {
                [a + b, a - b, a * b, a.floor_div(b), a.modulo(b), a.min(b), a.max(b)][which].clone()
            };
            let (symbolic, plain) = (combine(&left.0, &right.0), combine(&left.1, &right.1));
            let Some(expected) = plain.get() else { continue };
            let value = match &symbolic {
                Dim::Symbolic(form) => form.evaluate(&|name| if name == "n" { n } else { m }),
                other => other.get(),
            };
            assert_eq!(value, Some(expected), "{symbolic} with n = {n}, m = {m}");
            assert!(!symbolic.surely_lt(expected) && !Dim::from(expected).surely_lt(&symbolic));
            pairs.push((symbolic, plain));
        }
    }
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
