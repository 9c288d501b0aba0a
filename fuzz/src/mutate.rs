//! Changes to the JSON of programs that keep it well formed, so that most get past the decoder.

use fastrand::Rng;
use serde_json::{Value, json};

const DTYPES: [&str; 12] = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
];
const EXTREMES: [i64; 9] = [-1, 17, 64, 65, 1 << 31, 1 << 32, 1 << 62, i64::MAX, i64::MIN];

/// Calls `visit` with every part, inner ones first.
fn walk(value: &mut Value, visit: &mut dyn FnMut(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| walk(item, visit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| walk(field, visit)),
        _ => {}
    }
    visit(value);
}

/// Calls `change` with one part, chosen evenly.
fn with_any(value: &mut Value, rng: &mut Rng, mut change: impl FnMut(&mut Value, &mut Rng)) {
    let mut count = 0;
    walk(value, &mut |_| count += 1);
    let mut left = rng.isize(0..count);
    walk(value, &mut |part| {
        if left == 0 {
            change(part, rng);
        }
        left -= 1;
    });
}

fn changed(part: &Value, rng: &mut Rng) -> Value {
    match part {
        Value::Bool(flag) => json!(!flag),
        Value::Null => [json!(1), json!({"int": 2}), json!({"float": "NaN"})][rng.usize(..3)].clone(),
        Value::Number(number) => match (rng.u8(..16), number.as_i64()) {
            (0, _) => Value::Null,
            (1, _) => json!(u64::MAX),
            (2, _) => json!([[rng.i8(-2..3), [{"symbol": "n"}]], [part, []]]),
            (3..=5, _) => json!(rng.choice(EXTREMES)),
            (6..=9, Some(whole)) => json!(whole.wrapping_add(if rng.bool() { 1 } else { -1 })),
            (6..=12, None) => {
                [json!(-0.5), json!(1e300), json!(1e-300), json!("inf"), json!("NaN")][rng.usize(..5)].clone()
            }
            _ => json!(rng.u8(..6)),
        },
        Value::String(text) if DTYPES.contains(&&text[..]) => json!(rng.choice(DTYPES)),
        Value::Array(items) => {
            let (mut items, at) = (items.clone(), rng.usize(..items.len().max(1)));
            match rng.u8(..3) {
                _ if items.is_empty() => items.push(json!(1)),
                0 => drop(items.remove(at)),
                1 => items.insert(at, items[at].clone()),
                _ => items.swap(0, at),
            }
            items.into()
        }
        Value::Object(fields) if fields.contains_key("symbol") => {
            let function = rng.choice(["min", "max", "floor_div", "modulo"]).unwrap();
            json!({function: [[[1, [part]]], rng.i8(-1..4)]})
        }
        _ => part.clone(),
    }
}

/// Gives a placement the strides of a dense tensor, in row-major order or with dimension 1 innermost.
fn pack(placement: &mut Value, channels_last: bool) -> Option<()> {
    placement.get("strides")?;
    let sizes = placement.get("shape")?.as_array()?.iter().map(Value::as_i64).collect::<Option<Vec<_>>>()?;
    let (mut strides, mut product) = (sizes.clone(), 1i64);
    let mut order = Vec::from_iter((0..sizes.len()).rev());
    order.sort_by_key(|&dim| !(channels_last && dim == 1));
    for dim in order {
        (strides[dim], product) = (product, product.checked_mul(sizes[dim].max(1))?);
    }
    placement["strides"] = json!(strides);
    Some(())
}

/// Changes one part, or all that are equal to it: sizes and types often must agree.
pub fn mutate(value: &mut Value, rng: &mut Rng) {
    let (everywhere, mut replacement) = (rng.u8(..3) == 0, None);
    for _ in 0..8 {
        with_any(value, rng, |part, rng| {
            let new = changed(part, rng);
            replacement = (new != *part).then(|| (std::mem::replace(part, new.clone()), new));
        });
        if replacement.is_some() {
            break;
        }
    }
    if let Some((old, new)) = replacement.filter(|_| everywhere) {
        walk(value, &mut |part| {
            if *part == old {
                *part = new.clone()
            }
        });
    }
    if rng.bool() {
        let channels_last = rng.u8(..4) == 0;
        walk(value, &mut |part| _ = pack(part, channels_last));
    }
}
