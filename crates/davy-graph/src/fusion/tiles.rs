//! Runs a fused chain, tile by tile.

use davy_core::graph::{Node, Ref};
use davy_core::prelude::{DType, Result, View, ViewMut};
use davy_kernels::layout::{Layout, Offsets, Sizes};
use davy_kernels::memory::Block;
use davy_kernels::pipeline::Pipeline;
use davy_kernels::pool;
use smallvec::SmallVec;

const TILES_PER_TASK: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum Place {
    Input(usize),
    Output(usize),
    Scratch(usize),
}

pub(super) struct Operand {
    place: Place,
    dtype: DType,
    /// That of a full tile, and of the last one along the cut.
    layouts: [Layout; 2],
    /// For an input: its strides along the grid, in elements per position.
    strides: Sizes,
}

impl Operand {
    pub(super) fn bytes(&self, kind: usize) -> usize {
        self.layouts[kind].extent() * self.dtype.size()
    }
}

pub(super) enum Kernel {
    Node(usize),
    Joined(Pipeline),
}

pub(super) struct Stage {
    pub(super) kernel: Kernel,
    pub(super) inputs: Vec<Operand>,
    pub(super) output: Operand,
}

pub struct Fused {
    /// The first of the nodes that it stands for.
    pub first: usize,
    /// A tile has one position of each of these dimensions, but `step` of the last.
    pub(super) grid: Sizes,
    pub(super) step: usize,
    pub(super) stages: Vec<Stage>,
    /// The bytes of each scratch tile.
    pub(super) scratch: Vec<usize>,
}

impl Fused {
    pub(super) fn operand(&self, place: Place, reference: &Ref, first_dim: usize) -> Operand {
        let whole = reference.placement.static_layout().expect("a chain's sizes are static");
        let cut = self.grid.len() - 1;
        let own = |dim: usize| {
            dim.checked_sub(first_dim).filter(|&own| whole.sizes().get(own).is_some_and(|&size| size > 1))
        };
        let tile = |len: usize| {
            let size = |dim: usize| if dim == cut { len } else { 1 };
            (0..=cut).fold(whole.clone(), |layout, dim| {
                own(dim).map_or(layout.clone(), |own| layout.shortened(own, size(dim)))
            })
        };
        let strides = (0..=cut).map(|dim| own(dim).map_or(0, |own| whole.strides()[own])).collect();
        Operand {
            place,
            dtype: reference.dtype,
            layouts: [tile(self.step), tile((self.grid[cut] - 1) % self.step + 1)],
            strides,
        }
    }

    pub fn run(&self, nodes: &[Node], inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let (&len, outer) = self.grid.split_last().expect("a grid has a dimension");
        let (per_line, lines) = (len.div_ceil(self.step), outer.iter().product::<usize>());
        let (tiles, position) =
            (lines * per_line, |tile: usize| tile / per_line * len + tile % per_line * self.step);
        // Tiles follow each other in every output, so each task gets a slice of its own.
        let mut rest: Vec<_> = outputs
            .iter_mut()
            .map(|output| output.data::<u8>())
            .map(|bytes| (bytes.len() / (lines * len), bytes))
            .collect();
        let mut share = |first: usize| {
            let positions = position(tiles.min(first + TILES_PER_TASK)) - position(first);
            let parts =
                rest.iter_mut().filter_map(|(width, bytes)| bytes.split_off_mut(..*width * positions));
            (first, parts.collect::<SmallVec<[_; 2]>>())
        };
        let mut shares: Vec<_> = (0..tiles).step_by(TILES_PER_TASK).map(&mut share).collect();
        pool::try_for_each_chunk(&mut shares, 1, |_, share| {
            let (first, parts) = &mut share[0];
            let scratch = self.scratch.iter().map(|&bytes| Block::new(bytes));
            let mut scratch = scratch.collect::<Result<SmallVec<[_; 4]>, _>>()?;
            (*first..tiles.min(*first + TILES_PER_TASK)).try_for_each(|tile| {
                let kind = usize::from(tile % per_line == per_line - 1);
                self.run_tile(nodes, position(tile), kind, inputs, parts, &mut scratch)
            })
        })
    }

    /// Fills the start of each of `outputs`, and takes that off.
    fn run_tile(
        &self,
        nodes: &[Node],
        position: usize,
        kind: usize,
        inputs: &[View],
        outputs: &mut [&mut [u8]],
        scratch: &mut [Block],
    ) -> Result<()> {
        let mut slots: SmallVec<[&mut [u8]; 8]> = scratch.iter_mut().map(|block| &mut block[..]).collect();
        let stored = self.stages.iter().filter(|stage| matches!(stage.output.place, Place::Output(_)));
        slots.extend(
            outputs
                .iter_mut()
                .zip(stored)
                .filter_map(|(bytes, stage)| bytes.split_off_mut(..stage.output.bytes(kind))),
        );
        let slot_of = |place| match place {
            Place::Output(index) => self.scratch.len() + index,
            Place::Scratch(index) | Place::Input(index) => index,
        };
        for Stage { kernel, inputs: operands, output } in &self.stages {
            let target = std::mem::take(&mut slots[slot_of(output.place)]);
            let view = |operand: &'_ Operand| match operand.place {
                Place::Input(index) => {
                    let offset = Offsets::new(&self.grid, &operand.strides, position).next().unwrap_or(0);
                    &inputs[index].data::<u8>()[offset * operand.dtype.size()..]
                }
                place => &*slots[slot_of(place)],
            };
            let views: SmallVec<[View; 6]> =
                operands.iter().map(|x| View::new(view(x), &x.layouts[kind], x.dtype)).collect();
            let mut tile = ViewMut::new(target, &output.layouts[kind], output.dtype);
            match kernel {
                Kernel::Node(node) => nodes[*node].op.fill(&views, &mut [tile])?,
                Kernel::Joined(pipeline) => pipeline.run(&views, &mut tile),
            }
            drop(views);
            slots[slot_of(output.place)] = target;
        }
        Ok(())
    }
}
