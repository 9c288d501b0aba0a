use davy::Result;
use davy::nn::{Gru, Lstm, Recurrence};
use davy::prelude::*;

#[test]
fn a_ragged_batch_gives_what_each_sequence_gives_alone() -> Result<()> {
    let lstm = Lstm::new(Recurrence::new(3, 4).layers(2).bidirectional())?;
    let rows = Tensor::randn(shape![7, 3])?;
    let batch = Ragged::new(&rows, &[Tensor::from_slice(&[0i64, 2, 2, 7], shape![4])?])?;
    let (output, (_, memory)) = lstm.run_ragged(&batch, None)?;
    let (alone, (_, own_memory)) = lstm.run(&rows.narrow(0, 2, 5)?.unsqueeze(1)?, None)?;
    assert!(
        output.values().narrow(0, 2, 5)?.sub(&alone.select(1, 0)?)?.abs()?.amax()?.item()?.to::<f32>() < 1e-6
    );
    assert!(memory.narrow(1, 2, 1)?.sub(&own_memory)?.abs()?.amax()?.item()?.to::<f32>() < 1e-6);
    assert_eq!(memory.select(1, 1)?.to_vec::<f32>()?, [0.0; 16]);

    output.values().sum()?.backward()?;
    assert_eq!(lstm.parameters().iter().filter_map(Tensor::grad).count(), 16);
    Ok(())
}

#[test]
fn a_state_carries_a_sequence_on() -> Result<()> {
    let (gru, input) = (Gru::new(Recurrence::new(3, 4))?, Tensor::randn(shape![6, 2, 3])?);
    let (_, state) = gru.run(&input.narrow(0, 0, 4)?, None)?;
    let (rest, _) = gru.run(&input.narrow(0, 4, 2)?, Some(&state))?;
    assert!(gru.forward(&input)?.narrow(0, 4, 2)?.sub(&rest)?.abs()?.amax()?.item()?.to::<f32>() < 1e-6);
    assert!(gru.run(&input.narrow(1, 0, 1)?, Some(&state)).is_err());
    Ok(())
}
