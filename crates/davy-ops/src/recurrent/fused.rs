//! A whole layer as one primitive, whatever the number of steps.

use davy_core::kernels::recurrent::{Arriving, Cell, Gradients, Layer, Refused, Schedule, Weights};
use davy_core::kernels::simd::Level;
use davy_core::kernels::view::{Dense, DenseMut};
use davy_core::prelude::*;

/// How the rows of the input make sequences.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// The input is `[steps, batch, features]`.
    Dense,
    /// It is `[rows, features]`, and the last operand has the batch size of each step.
    Packed,
    /// It is `[rows, features]`, and the last operand has the offsets of the sequences.
    Ragged,
}

/// The inputs are the data, the initial states `[directions, batch, width]`, the weights of each direction in
/// PyTorch's order, and what the [`Order`] needs. The outputs are the result, the final states and a tape.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Recur {
    pub cell: Cell,
    pub order: Order,
    pub bidirectional: bool,
    pub biased: bool,
    pub projected: bool,
}

/// Takes the inputs of the layer, followed by the gradients of its outputs, with the tape in place of the last.
/// Gives the gradients of the data, empty unless wanted; of the states; and of the weights if wanted.
#[derive(Serialize, Deserialize)]
struct RecurBackward {
    layer: Recur,
    by_input: bool,
    by_weights: bool,
}

impl Recur {
    pub fn directions(self) -> usize {
        1 + usize::from(self.bidirectional)
    }

    pub fn state_count(self) -> usize {
        1 + usize::from(self.cell == Cell::Lstm)
    }

    pub fn weight_count(self) -> usize {
        self.directions() * (2 + 2 * usize::from(self.biased) + usize::from(self.projected))
    }

    /// The number of inputs that hold floats.
    fn float_count(self) -> usize {
        1 + self.state_count() + self.weight_count()
    }

    pub fn input_count(self) -> usize {
        self.float_count() + usize::from(self.order != Order::Dense)
    }

    /// Those of the hidden state and of the gates, from the recurrent weight.
    pub fn state_widths(self, recurrent: &Tensor) -> [Dim; 2] {
        [recurrent.shape()[1].clone(), recurrent.shape()[0].floor_div(self.cell.gates())]
    }

    /// Sorts a list that starts with the weights, or their gradients, by direction.
    pub fn by_direction<S>(self, mut all: impl Iterator<Item = S>) -> Vec<Weights<S>> {
        let mut next = || {
            Some(Weights {
                input: all.next()?,
                recurrent: all.next()?,
                biases: if self.biased { Some([all.next()?, all.next()?]) } else { None },
                projection: if self.projected { all.next() } else { None },
            })
        };
        (0..self.directions()).map_while(|_| next()).collect()
    }

    /// `shape` is that of the data, and `structure` is empty if that is dense.
    pub fn schedule(self, shape: &[usize], sequences: usize, structure: &[i64]) -> Result<Schedule> {
        let (schedule, kind) = match self.order {
            Order::Dense => return Ok(Schedule::dense(shape[0], sequences)),
            Order::Packed => (Schedule::packed(structure, sequences, shape[0]), ErrorKind::Runtime),
            Order::Ragged => (Schedule::ragged(structure, shape[0]), ErrorKind::Value),
        };
        schedule.map_err(|refused| match refused {
            Refused::Memory(error) => error.into(),
            Refused::Invalid(message) => Error::new(kind, message),
        })
    }

    /// The result and the final states.
    pub fn run(self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        if inputs[0].dtype().is_complex() {
            return self.check(inputs).and_then(|()| self.composite(inputs));
        }
        let mut outputs = apply_many(self, inputs)?.into_vec();
        outputs.pop();
        Ok(outputs)
    }

    pub fn check_ranks(self, input: &Tensor, recurrent: &Tensor, structure: Option<&Tensor>) -> Result<()> {
        let (rank, form) = if structure.is_some() { (2, "rows") } else { (3, "steps, batch") };
        ensure!(
            input.dim() == rank,
            Runtime,
            "the input must be [{form}, features], not {:?}",
            input.shape()
        );
        ensure!(
            recurrent.dim() == 2,
            Runtime,
            "weight_hh must be a matrix, not of shape {:?}",
            recurrent.shape()
        );
        if let Some(structure) = structure {
            ensure!(
                structure.dim() == 1
                    && structure.dtype() == DType::Int64
                    && structure.shape()[0].require_ge(1),
                Runtime,
                "{} must be a vector of int64 that is not empty, not {structure:?}",
                if self.order == Order::Packed { "batch_sizes" } else { "offsets" }
            );
        }
        Ok(())
    }

    fn check(self, inputs: &[&Tensor]) -> Result<()> {
        let count = self.input_count();
        ensure!(inputs.len() == count, Runtime, "the layer takes {count} tensors, not {}", inputs.len());
        ensure!(self.cell == Cell::Lstm || !self.projected, Runtime, "only an LSTM can have a projection");
        let (input, states) = (inputs[0], &inputs[1..=self.state_count()]);
        let weights = self.by_direction(inputs[1 + states.len()..].iter().copied());
        let structure = inputs.get(self.float_count()).copied();
        self.check_ranks(input, weights[0].recurrent, structure)?;

        let (dtype, shape) = (input.dtype(), input.shape());
        ensure!(dtype.is_float_or_complex(), Runtime, "the input must hold floats, not {dtype}");
        let expect = |name: &str, tensor: &Tensor, wanted: &[&Dim]| {
            let (own, given) = (tensor.dtype(), tensor.shape());
            ensure!(own == dtype, Runtime, "{name} must have the input's type, {dtype}, not {own}");
            ensure!(
                given.len() == wanted.len() && given.iter().zip(wanted).all(|(a, &b)| a.require_eq(b)),
                Runtime,
                "{name} must have the shape {wanted:?}, not {given:?}, for an input that is {shape:?} with time first; \
                 states never have the batch first"
            );
            Ok(())
        };
        let [outputs, hidden] = self.state_widths(weights[0].recurrent);
        let (outputs, gates) = (if self.projected { &outputs } else { &hidden }, &hidden * self.cell.gates());
        for own in &weights {
            expect("weight_hh", own.recurrent, &[&gates, outputs])?;
            expect("weight_ih", own.input, &[&gates, &shape[shape.len() - 1]])?;
            own.biases.iter().flatten().try_for_each(|bias| expect("a bias", bias, &[&gates]))?;
            if let Some(projection) = own.projection {
                expect("weight_hr", projection, &[outputs, &hidden])?;
                ensure!(
                    outputs.require_ge(1) && hidden.require_ge(1),
                    Runtime,
                    "weight_hr must not be empty"
                );
            }
        }
        let sequences = match structure {
            None => {
                ensure!(shape[0].require_ge(1), Runtime, "the input, of shape {shape:?}, must have a step");
                shape[1].clone()
            }
            Some(offsets) if self.order == Order::Ragged => &offsets.shape()[0] - 1,
            // The kernel holds this against the first batch size.
            Some(_) => states[0].shape().get(1).cloned().unwrap_or(0.into()),
        };
        let directions = Dim::from(self.directions());
        let mut named = states.iter().zip([("the hidden state", outputs), ("the cell state", &hidden)]);
        named.try_for_each(|(state, (name, width))| expect(name, state, &[&directions, &sequences, width]))
    }

    /// The types and shapes of the outputs.
    fn forms(self, inputs: &[&Tensor]) -> Result<Vec<(DType, Shape)>> {
        self.check(inputs)?;
        let (dtype, rows) = (inputs[0].dtype(), &inputs[0].shape()[..inputs[0].dim() - 1]);
        ensure!(dtype.is_float(), Runtime, "the kernel takes floats, not {dtype}");
        let [outputs, hidden] = self.state_widths(inputs[self.state_count() + 2]);
        let mut forms = vec![(dtype, rows.iter().cloned().chain([&outputs * self.directions()]).collect())];
        forms.extend(inputs[1..=self.state_count()].iter().map(|state| (dtype, Shape::from(state.shape()))));
        let tape = [self.directions().into(), Dim::product(rows), hidden * self.cell.kept() + outputs];
        forms.push((dtype.lane(), tape.into_iter().collect()));
        Ok(forms)
    }

    /// Calls `body` with the layer as the kernel takes it, and with the initial states.
    fn with_layer<T: Element>(
        self,
        inputs: &[View],
        body: impl FnOnce(&Layer<T>, [&[T]; 2]) -> Result<()>,
    ) -> Result<()> {
        let (shape, states) = (inputs[0].sizes(), self.state_count());
        let structure = inputs[..self.input_count()].get(self.float_count()).map(View::dense).transpose()?;
        let schedule =
            self.schedule(shape, inputs[1].sizes()[1], structure.as_deref().unwrap_or_default())?;
        let floats = read::<T>(&inputs[..self.float_count()])?;
        let layer = Layer {
            level: Level::current(),
            cell: self.cell,
            schedule: &schedule,
            features: shape[shape.len() - 1],
            hidden: inputs[states].sizes()[2],
            outputs: inputs[1].sizes()[2],
            input: &floats[0],
            directions: &self.by_direction(floats[1 + states..].iter().map(|weight| &**weight)),
        };
        body(&layer, pair(floats[1..=states].iter().map(|state| &**state)))
    }
}

fn read<'a, T: Element>(views: &[View<'a>]) -> Result<Vec<Dense<'a, T>>> {
    views.iter().map(|view| Ok(view.dense()?)).collect()
}

fn write<'a, T: Element>(views: &'a mut [ViewMut]) -> Result<Vec<DenseMut<'a, T>>> {
    views.iter_mut().map(|view| Ok(view.overwrite()?)).collect()
}

/// One or two states, as the two that the kernel takes.
fn pair<S: Default>(mut states: impl Iterator<Item = S>) -> [S; 2] {
    [(); 2].map(|()| states.next().unwrap_or_default())
}

#[typetag::serde(name = "recurrent")]
impl Primitive for Recur {
    fn name(&self) -> &'static str {
        match self.cell {
            Cell::Tanh => "rnn_tanh",
            Cell::Relu => "rnn_relu",
            Cell::Gru => "gru",
            Cell::Lstm => "lstm",
        }
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        Ok(self.forms(inputs)?.into_iter().map(|(dtype, shape)| Spec::new(dtype, shape)).collect())
    }

    fn is_fallible(&self) -> bool {
        self.order != Order::Dense
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_real!(inputs[0].dtype().lane(), T => self.with_layer::<T>(inputs, |layer, initial| {
            let mut outputs = write::<T>(outputs)?;
            let [output, last @ .., tape] = &mut outputs[..] else { unreachable!("`infer` describes these") };
            Ok(layer.forward(initial, output, pair(last.iter_mut().map(|state| &mut **state)), tape)?)
        }))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        Ok(super::stablehlo::forward(*self, call))
    }

    fn is_differentiable(&self, output: usize) -> bool {
        output <= self.state_count()
    }

    fn saves(&self, _: Needs) -> Saves {
        Saves::INPUTS | Saves::output(1 + self.state_count())
    }

    fn backward(&self, call: &Backward) -> Result<Grads> {
        if call.is_recorded() {
            return call.through_many(|inputs| self.composite(&Vec::from_iter(inputs)));
        }
        let after_states = 1 + self.state_count();
        let arriving =
            (0..after_states).map(|output| call.grad_or_zeros(output)).collect::<Result<Vec<_>>>()?;
        let saved = (0..call.input_count()).map(|input| call.input(input));
        let inputs: Vec<_> = saved.chain(&arriving).chain([call.output(after_states)]).collect();
        let by_weights = (after_states..self.float_count()).any(|input| call.needs(input));
        let grads = apply_many(RecurBackward { layer: *self, by_input: call.needs(0), by_weights }, &inputs)?;
        call.each(|input| Ok(grads[input].clone()))
    }
}

#[typetag::serde(name = "recurrent_backward")]
impl Primitive for RecurBackward {
    fn name(&self) -> &'static str {
        "recurrent_backward"
    }

    fn infer(&self, inputs: &[&Tensor]) -> Result<Specs> {
        let (own, arriving) = inputs.split_at(self.layer.input_count().min(inputs.len()));
        let forms = self.layer.forms(own)?;
        let fits = |(given, (dtype, shape)): (&&Tensor, &(DType, Shape))| {
            given.dtype() == *dtype && Dim::require_all_eq(given.shape(), shape)
        };
        ensure!(
            arriving.len() == forms.len() && arriving.iter().zip(&forms).all(fits),
            Runtime,
            "the gradients and the tape, {arriving:?}, do not suit the layer"
        );
        let input = if self.by_input { Spec::like(own[0]) } else { Spec::new(own[0].dtype(), shape![0]) };
        let last = if self.by_weights { self.layer.float_count() - 1 } else { self.layer.state_count() };
        Ok([input].into_iter().chain(own[1..=last].iter().map(|operand| Spec::like(operand))).collect())
    }

    fn is_fallible(&self) -> bool {
        self.layer.is_fallible()
    }

    fn cpu(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        with_real!(inputs[0].dtype().lane(), T => self.layer.with_layer::<T>(inputs, |layer, _| {
            let (arriving, mut outputs) = (read::<T>(&inputs[self.layer.input_count()..])?, write::<T>(outputs)?);
            let [output, last @ .., tape] = &arriving[..] else { unreachable!("`infer` has checked these") };
            let mut outputs = outputs.iter_mut().map(|output| &mut **output);
            let gradients = Gradients {
                input: outputs.next().unwrap_or_default(),
                initial: pair(outputs.by_ref().take(last.len())),
                directions: self.layer.by_direction(outputs),
            };
            let arriving = Arriving { output, last: pair(last.iter().map(|state| &**state)) };
            Ok(layer.backward(tape, arriving, gradients)?)
        }))
    }

    fn stablehlo<'a>(&self, call: &Lowering<'a>) -> Result<Arrays<'a>> {
        Ok(super::stablehlo::backward(self.layer, call))
    }
}
