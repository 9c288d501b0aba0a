//! The written form of primitives and sizes.

use std::collections::BTreeSet;

use davy_core::ops::pointwise::Function;
use davy_core::prelude::*;
use davy_core::substitute::{Bindings, substitute};
use davy_ops::RandomOps;
use serde_json::{Value, from_value, json, to_value};

fn read(written: &Value) -> serde_json::Result<Box<dyn Primitive>> {
    from_value(written.clone())
}

fn bindings(pairs: &[(&str, i64)]) -> Bindings {
    pairs.iter().map(|&(name, value)| (name.into(), value)).collect()
}

#[test]
fn no_two_functions_share_a_key() {
    let mut keys = BTreeSet::new();
    Function::all().for_each(|function| assert!(keys.insert(function.key), "{} is taken", function.key));
    assert!(keys.contains("gelu_tanh_backward"));
}

#[test]
fn floats_that_json_lacks_survive_both_formats() {
    for number in [json!({"float": "-inf"}), json!({"float": 0.1}), json!({"complex": ["NaN", -0.0]})] {
        let numbers = json!([null, null, number]);
        let written =
            json!({"pointwise": {"function": "masked_fill", "dtype": "float32", "numbers": numbers}});
        let bytes = postcard::to_stdvec(&read(&written).unwrap()).unwrap();
        let op: Box<dyn Primitive> = postcard::from_bytes(&bytes).unwrap();
        assert_eq!(to_value(op).unwrap(), written);
    }
}

#[test]
fn a_function_that_cannot_run_is_refused() {
    for (function, dtype, cause) in
        [("no_such", "float32", "no_such"), ("add", "float32", "2 operands"), ("erf", "int64", "int64")]
    {
        let written = json!({"pointwise": {"function": function, "dtype": dtype, "numbers": [null]}});
        assert!(read(&written).err().unwrap().to_string().contains(cause));
    }
}

#[test]
fn only_an_integer_divisor_that_may_be_zero_is_fallible() {
    let fallible = |dtype: &str, divisor: Value| {
        let fields = json!({"function": "floor_div", "dtype": dtype, "numbers": [null, divisor]});
        read(&json!({"pointwise": fields})).unwrap().is_fallible()
    };
    assert!(fallible("int32", Value::Null) && fallible("int64", json!({"int": 0})));
    assert!(!fallible("float32", Value::Null) && !fallible("int64", json!({"int": 2})));
}

#[test]
fn sizes_are_read_in_canonical_form_and_not_too_deep() {
    let (n, m) = (Dim::symbol("n"), Dim::symbol("m"));
    let size = (&n * &m * 2 + 1).floor_div(n.max(&m)) - n.modulo(3);
    assert_eq!(from_value::<Dim>(to_value(&size).unwrap()).unwrap(), size);
    assert_eq!(postcard::from_bytes::<Dim>(&postcard::to_stdvec(&size).unwrap()).unwrap(), size);

    let [first, second] = ["n", "m"].map(|name| json!({"symbol": name}));
    let untidy = json!([[1, [first, second]], [0, [first]], [2, [second, first]]]);
    assert_eq!(from_value::<Dim>(untidy).unwrap(), n * m * 3);
    let deep = (0..50).fold(json!(1), |inner, _| json!([[1, [{"floor_div": [inner, 2]}]]]));
    assert!(from_value::<Dim>(deep).unwrap_err().to_string().contains("nests"));
}

#[test]
fn substitution_reaches_the_sizes_in_a_primitive() {
    let full = |size: Dim| {
        let placement = json!({"shape": [size], "strides": [1], "offset": 0});
        let output = json!({"dtype": "float32", "placement": placement, "memory": "stale"});
        json!({"full": {"output": output, "device": "cpu", "value": {"int": 1}}})
    };
    let op = read(&full(Dim::symbol("n") - Dim::symbol("m"))).unwrap();
    let with = |pairs: &[(&str, i64)]| substitute(&*op, &bindings(pairs)).map(|op| to_value(op).unwrap());
    assert_eq!(with(&[("m", 2)]).unwrap(), full(Dim::symbol("n") - 2));
    assert_eq!(with(&[("m", 2), ("n", 7)]).unwrap(), full(5.into()));
    assert!(with(&[("m", 2), ("n", 1)]).is_err());
}

#[test]
fn a_stand_in_takes_the_draws_of_the_global_stream_alone() {
    let draw = |generator: Option<&Generator>| {
        Tensor::rand_with(shape![4], generator, Options::default()).unwrap().to_vec::<f32>().unwrap()
    };
    let (before, [one, two]) =
        (Generator::global().state(), [1, 2].map(|seed| draw(Some(&Generator::new(seed)))));
    let drawn =
        Generator::redirect_global(&Generator::new(1), || [draw(None), draw(Some(&Generator::new(2)))]);
    assert_eq!(drawn, [one, two]);
    assert_eq!(Generator::global().state(), before);
}
