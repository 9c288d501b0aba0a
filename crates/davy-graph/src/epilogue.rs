//! Applies the elementwise nodes after a product to each finished stretch of its output, in the
//! product's own buffer. Each node runs its own kernel, so the bits are those of eager mode.

use std::sync::OnceLock;

use davy_core::graph::{Node, Ref};
use davy_core::prelude::{DType, Finish, Result, View, ViewMut};
use davy_kernels::layout::{Layout, Offsets, Sizes};
use davy_kernels::memory::Block;
use davy_kernels::pool;
use smallvec::SmallVec;

use crate::fusion::{Chain, tiling_of};
use crate::layer::NeededAfter;
use crate::passes::{Facts, Task, fills_its_buffer, sizes};

/// Elements in a tile: enough to hide a kernel's set-up, and within the L1 cache.
const TILE: usize = 1 << 13;
/// A stretch of no more elements than this is not worth sharing among threads.
const WORTH_SHARING: usize = 1 << 15;
const MAX_STAGES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// The product's buffer. The last stage writes it.
    Buffer,
    Scratch(usize),
    Operand(usize),
}

struct Stage {
    node: usize,
    inputs: Vec<(Place, DType)>,
    output: (Place, DType),
}

pub struct Epilogue {
    /// The shape of every stage's result, with dimensions merged where all operands allow it.
    sizes: Sizes,
    /// Each operand's along those. They are zero where it is broadcast.
    strides: Vec<Sizes>,
    stages: Vec<Stage>,
    /// The widest element of each scratch tile.
    scratch: Vec<usize>,
    /// The tile that the product is moved to, if the last stage reads it but cannot work in place.
    moved: Option<usize>,
    dtype: DType,
}

impl Epilogue {
    /// The epilogue of the first of `tasks`, with the operands that it reads from elsewhere.
    pub fn find(
        tasks: &[Task],
        nodes: &[Node],
        facts: &Facts,
        needed_after: &NeededAfter,
    ) -> Option<(Epilogue, Vec<Ref>)> {
        let result = |task: &Task| &nodes[task.node].outputs[0];
        let maker = |input: &Ref, before: usize| {
            tasks[..before].iter().map(result).find(|made| made.value == input.value)
        };
        let joins = |&index: &usize| {
            let (task, node) = (&tasks[index], &nodes[tasks[index].node]);
            let inner = || task.inputs.iter().filter_map(|input| Some((input, maker(input, index)?)));
            // The stages may see the product in another shape, but all in the same one.
            let whole = |(input, made): (&Ref, &Ref)| {
                let count = |reference| sizes(reference).iter().product::<usize>();
                fills_its_buffer(input)
                    && input.dtype == made.dtype
                    && count(input) == count(made)
                    && sizes(input) == sizes(result(task))
            };
            node.op.is_elementwise()
                && tiling_of(task, node, facts).is_some()
                && sizes(result(task)) == sizes(result(&tasks[1]))
                && inner().next().is_some()
                && inner().all(whole)
        };
        let leaves_one_result = |&last: &usize| {
            result(&tasks[last]).dtype == result(&tasks[0]).dtype
                && !tasks[..last].iter().any(|task| needed_after(result(task).value, tasks[last].node))
        };
        let longest = (1..tasks.len().min(MAX_STAGES + 1)).take_while(joins).count();
        let last = (1..=longest).rev().find(leaves_one_result)?;
        // A chain that goes further, as into a softmax, would need a second pass if it were cut here.
        let outdone =
            Chain::find(&tasks[1..], nodes, facts).is_some_and(|chain| chain.tasks().count() > last);
        (!outdone).then(|| Epilogue::new(&tasks[..=last], nodes))
    }

    fn new(tasks: &[Task], nodes: &[Node]) -> (Epilogue, Vec<Ref>) {
        let results: Vec<_> = tasks.iter().map(|task| &nodes[task.node].outputs[0]).collect();
        let last = tasks.len() - 1;
        let is_product = |input: &Ref| input.value == results[0].value;
        let is_moved = tasks[last].inputs.iter().skip(1).any(is_product);
        // For each scratch tile, its widest element and the last stage that reads what it holds.
        let mut tiles: Vec<(usize, usize)> = Vec::new();
        let mut place_of = |stage: usize| {
            if stage == last || (stage == 0 && !is_moved) {
                return Place::Buffer;
            }
            let reads = |task: &Task| task.inputs.iter().any(|input| input.value == results[stage].value);
            let free = tiles.iter().position(|&(_, reader)| reader < stage).unwrap_or(tiles.len());
            tiles.resize(tiles.len().max(free + 1), (0, 0));
            tiles[free] = (
                tiles[free].0.max(results[stage].dtype.size()),
                tasks.iter().rposition(reads).unwrap_or(stage),
            );
            Place::Scratch(free)
        };
        let places: Vec<_> = (0..=last).map(&mut place_of).collect();
        let mut operands = Vec::new();
        let mut read = |input: &Ref| {
            let maker = results.iter().position(|result| result.value == input.value);
            operands.extend(maker.is_none().then(|| input.clone()));
            (maker.map_or_else(|| Place::Operand(operands.len() - 1), |maker| places[maker]), input.dtype)
        };
        let stage = |index: usize| Stage {
            node: tasks[index].node,
            inputs: tasks[index].inputs.iter().map(&mut read).collect(),
            output: (places[index], results[index].dtype),
        };
        let stages = (1..=last).map(stage).collect();
        let (sizes, strides) = merged(sizes(results[last]), &operands);
        let (scratch, moved) = (tiles.iter().map(|&(width, _)| width).collect(), is_moved.then_some(0));
        (Epilogue { sizes, strides, stages, scratch, moved, dtype: results[0].dtype }, operands)
    }

    /// The number of tasks that it stands for.
    pub fn tasks(&self) -> usize {
        self.stages.len()
    }

    /// Runs `product`, and the stages on what that hands over.
    pub fn run(
        &self,
        nodes: &[Node],
        operands: &[View],
        product: impl FnOnce(&Finish) -> Result<()>,
    ) -> Result<()> {
        let (failure, width) = (OnceLock::new(), self.dtype.size());
        let per_task = 2 * self.tile_at(0, TILE).1.numel();
        product(&|first, bytes| {
            let grain = if bytes.len() <= WORTH_SHARING * width { bytes.len() } else { per_task * width };
            pool::for_each_chunk(bytes, grain, |start, bytes| {
                _ = self
                    .run_stretch(nodes, operands, first + start / width, bytes)
                    .map_err(|error| failure.set(error));
            });
        })?;
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// The largest box of at most `limit` elements that starts at `position` and is contiguous, with
    /// the dimension at which it starts.
    fn tile_at(&self, position: usize, limit: usize) -> (usize, Layout) {
        let (mut dim, mut inner) = (self.sizes.len() - 1, 1);
        while dim > 0 && inner * self.sizes[dim] <= limit && position.is_multiple_of(inner * self.sizes[dim])
        {
            inner *= self.sizes[dim];
            dim -= 1;
        }
        let mut sizes = Sizes::from_slice(&self.sizes[dim..]);
        sizes[0] = (limit / inner).min(sizes[0] - position / inner % sizes[0]);
        (dim, Layout::contiguous(sizes).expect("a part fits where the whole does"))
    }

    fn run_stretch(
        &self,
        nodes: &[Node],
        operands: &[View],
        mut position: usize,
        mut bytes: &mut [u8],
    ) -> Result<()> {
        let width = self.dtype.size();
        let tile = |widest: &usize| Block::new(TILE.min(bytes.len() / width) * widest);
        let mut scratch = self.scratch.iter().map(tile).collect::<Result<SmallVec<[_; 4]>, _>>()?;
        while !bytes.is_empty() {
            let (dim, layout) = self.tile_at(position, TILE.min(bytes.len() / width));
            let part_of = |strides: &Sizes| {
                let sizes = layout.sizes().iter().zip(&strides[dim..]);
                let sizes = sizes.map(|(&size, &stride)| if stride == 0 { 1 } else { size }).collect();
                let offset = Offsets::new(&self.sizes, strides, position).next().unwrap_or(0);
                Layout::new(sizes, strides[dim..].into(), offset).expect("a part fits where the whole does")
            };
            let layouts: SmallVec<[_; 4]> = self.strides.iter().map(part_of).collect();
            let parts = operands.iter().zip(&layouts).map(|(whole, part)| {
                View::new(&whole.data()[part.offset() * whole.dtype().size()..], part, whole.dtype())
            });
            let buffer = bytes.split_off_mut(..layout.numel() * width).expect("the tile is within the limit");
            self.run_tile(nodes, &parts.collect::<SmallVec<[_; 4]>>(), &layout, buffer, &mut scratch)?;
            position += layout.numel();
        }
        Ok(())
    }

    fn run_tile(
        &self,
        nodes: &[Node],
        operands: &[View],
        layout: &Layout,
        buffer: &mut [u8],
        scratch: &mut [Block],
    ) -> Result<()> {
        if let Some(tile) = self.moved {
            scratch[tile][..buffer.len()].copy_from_slice(buffer);
        }
        let count = scratch.len();
        let mut slots: SmallVec<[&mut [u8]; 5]> =
            scratch.iter_mut().map(|tile| &mut tile[..]).chain([buffer]).collect();
        let slot_of = |place| if let Place::Scratch(tile) = place { tile } else { count };
        for Stage { node, inputs, output: (place, dtype) } in &self.stages {
            let (target, in_place) = (std::mem::take(&mut slots[slot_of(*place)]), inputs[0].0 == *place);
            let view = |&(place, dtype): &(Place, DType)| match place {
                Place::Operand(index) => operands[index],
                place => View::new(slots[slot_of(place)], layout, dtype),
            };
            let views: SmallVec<[View; 6]> = inputs[usize::from(in_place)..].iter().map(view).collect();
            let (op, outputs) = (&nodes[*node].op, &mut [ViewMut::new(target, layout, *dtype)]);
            if in_place { op.cpu_in_place(outputs, &views) } else { op.cpu(&views, outputs) }?;
            drop(views);
            slots[slot_of(*place)] = target;
        }
        Ok(())
    }
}

/// `shape` in the fewest dimensions, at least one, along which each operand has one stride, with those strides.
fn merged(shape: &[usize], operands: &[Ref]) -> (Sizes, Vec<Sizes>) {
    let (mut sizes, mut strides) = (Sizes::from_elem(1, 1), vec![Sizes::from_elem(0, 1); operands.len()]);
    for (dim, &size) in shape.iter().enumerate().filter(|&(_, &size)| size > 1) {
        let stride_of = |operand: &Ref| {
            let layout = operand.placement.static_layout().expect("an epilogue's sizes are static");
            let own = (dim + layout.sizes().len()).checked_sub(shape.len());
            own.filter(|&own| layout.sizes()[own] > 1).map_or(0, |own| layout.strides()[own])
        };
        let last = sizes.len() - 1;
        let continues = |(operand, strides): (&Ref, &Sizes)| strides[last] == stride_of(operand) * size;
        if sizes[last] == 1 || operands.iter().zip(&strides).all(continues) {
            sizes[last] *= size;
            strides.iter_mut().for_each(|strides| _ = strides.pop());
        } else {
            sizes.push(size);
        }
        strides.iter_mut().zip(operands).for_each(|(strides, operand)| strides.push(stride_of(operand)));
    }
    (sizes, strides)
}
