//! Loads programs, and runs the small ones. An input is a whole file, or the JSON of one node.

#![no_main]

use std::io::Cursor;

use davy_core::{Dim, Tensor};
use davy_fuzz::mutate::mutate;
use davy_fuzz::programs::{around, sealed, split};
use davy_graph::Program;
use fastrand::Rng;
use libfuzzer_sys::fuzzer_mutate;

const MOST_ELEMENTS: i64 = 2048;

/// The sizes, if a tensor with them is small.
fn small(shape: &[Dim], program: &Program) -> Option<Vec<i64>> {
    let value_of = |name: &str| {
        let declared = program.symbols.iter().find(|symbol| symbol.name == name);
        Some(declared.map_or(8, |symbol| symbol.min.max(3).min(symbol.max.unwrap_or(i64::MAX))))
    };
    let sizes = shape.iter().map(|size| size.value(&value_of)).collect::<Option<Vec<_>>>()?;
    let count = sizes.iter().try_fold(1i64, |count, &size| count.checked_mul(size.max(1)))?;
    (count <= MOST_ELEMENTS).then_some(sizes)
}

/// Values that often pass as indices, offsets, lengths or probabilities.
fn filled(sizes: Vec<i64>, rng: &mut Rng) -> Option<Tensor> {
    let (count, kind) = (usize::try_from(sizes.iter().product::<i64>()).ok()?, rng.u8(..6));
    let value = |at: usize| [0.0, 1.0, 2.0, 0.5, at as f64, f64::from(rng.i8(-2..6))][usize::from(kind)];
    Tensor::from_slice(
        &Vec::from_iter((0..count).map(value)),
        &Vec::from_iter(sizes.into_iter().map(Dim::from)),
    )
    .ok()
}

fn load_and_run(file: &[u8]) -> Option<()> {
    let (program, _) = davy_fuzz::accepted(Program::load(&mut Cursor::new(file)))?;
    let mut rng = Rng::with_seed(crc32fast::hash(file).into());
    if rng.u8(..8) == 0 {
        drop((program.to_string(), program.to_stablehlo(false)));
    }
    let references = program.nodes.iter().flat_map(|node| node.inputs.iter().chain(&node.outputs));
    references
        .chain(&program.outputs)
        .try_for_each(|each| small(&each.placement.shape, &program).map(drop))?;
    let inputs = program.inputs.iter().map(|input| {
        filled(small(&input.first.placement.shape, &program)?, &mut rng)?.to_dtype(input.first.dtype).ok()
    });
    // A valid program may ask for more memory than there is.
    program.run(&inputs.collect::<Option<Vec<_>>>()?).ok().map(drop)
}

fn mutated(input: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let edited = |text: &[u8], rng: &mut Rng| {
        let mut value = serde_json::from_slice(text).ok()?;
        (0..rng.u8(1..4)).for_each(|_| mutate(&mut value, rng));
        Some(value.to_string())
    };
    let Some((header, tensors)) = split(input) else { return edited(input, rng).map(Vec::from) };
    let mut text = header["__metadata__"]["document"].as_str()?.as_bytes().to_vec();
    if rng.u8(..8) > 0 {
        return sealed(header, &edited(&text, rng)?, tensors);
    }
    let length = text.len();
    text.resize(length + 64, 0);
    let length = fuzzer_mutate(&mut text, length, length + 64);
    sealed(header, &String::from_utf8_lossy(&text[..length]), tensors)
}

libfuzzer_sys::fuzz_mutator!(|room: &mut [u8], length: usize, most: usize, seed: u32| {
    let mut rng = Rng::with_seed(seed.into());
    match (rng.u8(..10) > 0).then(|| mutated(&room[..length], &mut rng)).flatten() {
        Some(new) if new.len() <= most => {
            room[..new.len()].copy_from_slice(&new);
            new.len()
        }
        _ => fuzzer_mutate(room, length, most),
    }
});

libfuzzer_sys::fuzz_target!(init: davy_fuzz::limit_memory(), |input: &[u8]| {
    match serde_json::from_slice(input) {
        Ok(node) => around(node).and_then(|file| load_and_run(&file)),
        Err(_) => load_and_run(input),
    };
});
