//! Runs the program that `examples/sentiment.py export` writes, with no Python. For each line of standard
//! input it prints the number of the likeliest class, then each class's probability.
//!
//!     cargo run --example classify model/program.davy model/vocabulary.json < reviews.txt

use std::process::ExitCode;

use davy::Program;
use davy::data::Vocabulary;
use davy::prelude::*;

fn classify(program: &str, vocabulary: &str) -> davy::Result<()> {
    let (program, vocabulary) = (Program::load(program)?, Vocabulary::load(vocabulary)?);
    let (mut ids, mut offsets) = (Vec::new(), vec![0]);
    for line in std::io::stdin().lines() {
        ids.extend(vocabulary.encode(&line?));
        offsets.push(ids.len() as i64);
    }
    // A ragged argument is its values, then its offsets.
    let vector = |items: &[i64]| Tensor::from_slice(items, shape![items.len()]);
    for row in program.run(&[vector(&ids)?, vector(&offsets)?])?[0].unbind()? {
        let probabilities = row.to_vec::<f32>()?.into_iter().map(|p| format!("{p:.4}"));
        println!("{}\t{}", row.argmax()?.item()?, Vec::from_iter(probabilities).join("\t"));
    }
    Ok(())
}

fn main() -> ExitCode {
    let [program, vocabulary] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        eprintln!("usage: classify PROGRAM VOCABULARY < TEXTS");
        return ExitCode::from(2);
    };
    classify(program, vocabulary).map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
