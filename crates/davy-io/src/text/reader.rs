//! Shuffled batches of word ids and classes, read ahead on a thread.

use std::collections::HashMap;
use std::iter::from_fn;
use std::sync::Arc;

use davy_core::{Result, Tensor, ensure, shape};
use davy_kernels::random::Engine;
use davy_ops::Ragged;

use super::file::{Row, TextFile};
use super::labels::class_of;
use super::records::excerpt;
use super::vocabulary::Vocabulary;
use crate::queue::{Epoch, Queue};

/// The word ids of some texts, and the number of each one's class.
#[derive(Clone)]
#[non_exhaustive]
pub struct Batch {
    pub tokens: Ragged,
    pub labels: Tensor,
}

/// A batch before it is tensors. Those are made by the consumer, whose thread has the modes that apply.
pub struct Encoded {
    pub ids: Vec<i64>,
    pub offsets: Vec<i64>,
    pub labels: Vec<i64>,
}

type Example = (Vec<i64>, i64);

impl Encoded {
    pub fn of(examples: impl IntoIterator<Item = Example>) -> Encoded {
        let mut batch = Encoded { ids: Vec::new(), offsets: vec![0], labels: Vec::new() };
        for (ids, label) in examples {
            batch.ids.extend(ids);
            batch.offsets.push(batch.ids.len() as i64);
            batch.labels.push(label);
        }
        batch
    }

    /// The ids, the offsets and the labels.
    pub fn tensors(&self) -> Result<[Tensor; 3]> {
        let tensor = |values: &[i64]| Tensor::from_slice(values, shape![values.len()]);
        Ok([tensor(&self.ids)?, tensor(&self.offsets)?, tensor(&self.labels)?])
    }

    pub fn into_batch(self) -> Result<Batch> {
        let [ids, offsets, labels] = self.tensors()?;
        Ok(Batch { tokens: Ragged::new(&ids, &[offsets])?, labels })
    }
}

/// How rows become batches.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReaderOptions {
    /// Rows in a batch; 32 by default.
    pub batch_size: usize,
    pub shuffle: bool,
    pub seed: u64,
    /// How many rows are held for shuffling; 100,000 by default. A file within it is shuffled uniformly.
    pub shuffle_buffer: usize,
    /// Leaves out a last batch that is not full.
    pub drop_last: bool,
    /// Cuts longer texts to this many words.
    pub max_length: Option<usize>,
    /// How many batches are read ahead; 8 by default.
    pub prefetch: usize,
    /// Batches in a step, one for each replica; 1 by default.
    pub lanes: usize,
}

impl Default for ReaderOptions {
    fn default() -> Self {
        ReaderOptions {
            batch_size: 32,
            shuffle: false,
            seed: 0,
            shuffle_buffer: 100_000,
            drop_last: false,
            max_length: None,
            prefetch: 8,
            lanes: 1,
        }
    }
}

/// Reads a file as batches. Their order depends only on the options and the number of the epoch.
#[derive(Clone)]
pub struct TextReader {
    file: TextFile,
    vocabulary: Arc<Vocabulary>,
    classes: Arc<HashMap<String, i64>>,
    options: ReaderOptions,
}

impl TextReader {
    /// A label's number is its place in `classes`, such as those of the training file's [`TextFile::summary`].
    pub fn new(
        file: TextFile,
        vocabulary: impl Into<Arc<Vocabulary>>,
        classes: &[String],
        options: ReaderOptions,
    ) -> Result<TextReader> {
        let ReaderOptions { batch_size, shuffle_buffer, prefetch, lanes, .. } = options;
        let names = ["batch_size", "shuffle_buffer", "prefetch", "lanes"];
        for (name, value) in names.iter().zip([batch_size, shuffle_buffer, prefetch, lanes]) {
            ensure!(value > 0, Value, "{name} must be at least 1, not 0");
        }
        let mut numbers = HashMap::new();
        for (number, class) in (0..).zip(classes) {
            let fresh = numbers.insert(class_of(class), number).is_none();
            ensure!(fresh, Value, "the class {class:?} is given twice, if letter case is ignored");
        }
        Ok(TextReader { file, vocabulary: vocabulary.into(), classes: numbers.into(), options })
    }

    /// Starts to read an epoch. To resume one, `skip` the steps that were done.
    pub fn batches(&self, epoch: u64, skip: usize) -> Result<Batches> {
        let queue = Queue::new(self.options.prefetch, self.options.lanes)?;
        self.start(queue.epoch()?, epoch, skip)?;
        Ok(Batches { epoch: queue.epoch()?, queue })
    }

    /// The thread never calls the host, and ends with the epoch of the queue.
    #[doc(hidden)]
    pub fn start<T: From<Encoded> + Send + 'static>(
        &self,
        to: Epoch<T>,
        epoch: u64,
        skip: usize,
    ) -> Result<()> {
        let batches = self.read(epoch, skip)?.map(|batch| batch.map(T::from));
        std::thread::Builder::new().name("davy-reader".into()).spawn(move || to.fill(batches))?;
        Ok(())
    }

    fn read(&self, epoch: u64, skip: usize) -> Result<impl Iterator<Item = Result<Encoded>> + Send + use<>> {
        let ReaderOptions { batch_size, shuffle, seed, shuffle_buffer, drop_last, lanes, .. } = self.options;
        let reader = self.clone();
        let examples = self.file.rows()?.map(move |row| reader.example(&row?));
        let mut examples = shuffled(examples, if shuffle { shuffle_buffer } else { 1 }, engine(seed, epoch));
        let batches = from_fn(move || match examples.by_ref().take(batch_size).collect::<Result<Vec<_>>>() {
            Ok(rows) if rows.is_empty() || (drop_last && rows.len() < batch_size) => None,
            rows => Some(rows.map(Encoded::of)),
        });
        let first = skip.saturating_mul(lanes);
        Ok(batches.enumerate().filter(move |(at, batch)| *at >= first || batch.is_err()).map(|each| each.1))
    }

    fn example(&self, row: &Row) -> Result<Example> {
        let Some(&class) = self.classes.get(&row.label) else {
            let mut known: Vec<_> = self.classes.keys().collect();
            known.sort_by_key(|&class| self.classes[class]);
            let more = if known.len() > 20 { " and others" } else { "" };
            known.truncate(20);
            let cause = format!("the label {} is none of the classes {known:?}{more}", excerpt(&row.label));
            return Err(self.file.bad_row(row.line, cause));
        };
        let mut ids = self.vocabulary.encode(&row.text);
        ids.truncate(self.options.max_length.unwrap_or(usize::MAX));
        ids.shrink_to_fit();
        Ok((ids, class))
    }
}

/// The engine takes 32 bits of its seed, so all bits of both numbers are mixed into those.
fn engine(seed: u64, epoch: u64) -> Engine {
    let mix = |bits: u64| (bits ^ (bits >> 32)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    Engine::new(mix(mix(mix(seed)).wrapping_add(epoch)) >> 32)
}

/// Draws each item at random from the next `window`.
fn shuffled<T>(
    mut items: impl Iterator<Item = Result<T>>,
    window: usize,
    mut engine: Engine,
) -> impl Iterator<Item = Result<T>> {
    let mut held = Vec::new();
    from_fn(move || {
        for item in items.by_ref().take(window - held.len()) {
            match item {
                Ok(item) => held.push(item),
                Err(error) => return Some(Err(error)),
            }
        }
        let drawn = engine.next_u64().checked_rem(held.len() as u64)?;
        Some(Ok(held.swap_remove(drawn as usize)))
    })
}

/// One epoch of a [`TextReader`]. Dropping it stops the reading.
///
/// As an iterator it gives steps: one batch for each lane, or fewer at the end.
pub struct Batches {
    epoch: Epoch<Encoded>,
    queue: Queue<Encoded>,
}

impl Batches {
    /// Waits for the next batch of one lane. Each lane can have a thread of its own.
    pub fn pop(&self, lane: usize) -> Result<Option<Batch>> {
        self.epoch.pop(lane)?.map(Encoded::into_batch).transpose()
    }
}

impl Iterator for Batches {
    type Item = Result<Vec<Batch>>;

    fn next(&mut self) -> Option<Self::Item> {
        // An error is the last item, so that a loop which goes on after it ends.
        let step = self.epoch.pop_step().inspect_err(|_| drop(self.queue.reset())).transpose()?;
        Some(step.and_then(|batches| batches.into_iter().map(Encoded::into_batch).collect()))
    }
}
