//! Checked geometries. This is the one place where sizes are checked.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::Deref;
use std::sync::Arc;

use davy_kernels::layout::{Layout, Sizes};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::dim::Bindings;
use crate::geometry::MAX_RANK;
use crate::operands::may_be_at_most;
use crate::{Dim, Geometry, Result};

/// A [`Geometry`] that a tensor can have. It is shared, so that tensors are small and quick to make.
#[derive(Clone)]
pub struct Placement(Arc<Checked>);

struct Checked {
    geometry: Geometry,
    /// `None` if a size is symbolic.
    layout: Option<Layout>,
    /// Whether it is exactly what [`Geometry::contiguous`] gives.
    plain: bool,
}

const RECENT_BITS: u32 = 9;

thread_local! {
    /// Programs make the same few shapes over and over, and finding one costs a tenth of checking it.
    static RECENT: RefCell<[Option<Placement>; 1 << RECENT_BITS]> =
        const { RefCell::new([const { None }; 1 << RECENT_BITS]) };
}

#[inline]
fn mix(hash: u64, dims: &[Dim]) -> u64 {
    let step = |hash: u64, dim: &Dim| {
        (hash.rotate_left(5) ^ dim.get().unwrap_or(0) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15)
    };
    dims.iter().fold(hash, step)
}

impl Placement {
    pub fn new(geometry: &Geometry) -> Result<Placement> {
        let hash =
            mix(mix(mix(2, &geometry.shape), &geometry.strides), std::slice::from_ref(&geometry.offset));
        Placement::recall(hash, |known| **known == *geometry, || geometry.clone())
    }

    /// Row-major order from offset 0.
    pub fn contiguous(shape: &[Dim]) -> Result<Placement> {
        let matches = |known: &Placement| known.0.plain && known.shape[..] == *shape;
        Placement::recall(mix(1, shape), matches, || Geometry::contiguous(shape.into()))
    }

    #[inline]
    fn recall(
        hash: u64,
        matches: impl Fn(&Placement) -> bool,
        geometry: impl Fn() -> Geometry,
    ) -> Result<Placement> {
        let slot = (hash >> (64 - RECENT_BITS)) as usize;
        if let Ok(Some(known)) =
            RECENT.try_with(|recent| recent.borrow()[slot].as_ref().filter(|known| matches(known)).cloned())
        {
            return Ok(known);
        }
        let placement = Placement::check(geometry())?;
        // Checking a symbolic size may record a condition, so it is never skipped.
        if placement.0.layout.is_some() {
            let _ = RECENT.try_with(|recent| recent.borrow_mut()[slot] = Some(placement.clone()));
        }
        Ok(placement)
    }

    fn check(geometry: Geometry) -> Result<Placement> {
        let Geometry { shape, strides, offset } = &geometry;
        ensure!(
            shape.len() <= MAX_RANK,
            Runtime,
            "a tensor has at most {MAX_RANK} dimensions, not {}",
            shape.len()
        );
        let number = |dim: &Dim| usize::try_from(dim.get()?).ok();
        let numbers = |dims: &[Dim]| dims.iter().map(number).collect::<Option<Sizes>>();
        let layout = numbers(shape).and_then(|sizes| Layout::new(sizes, numbers(strides)?, number(offset)?));
        if layout.is_none() {
            if let Some(size) = shape.iter().find(|&size| *size != Dim::Overflow && !size.require_ge(0)) {
                bail!(Runtime, "sizes cannot be negative, but the shape {shape:?} has {size}");
            }
            let placing = || strides.iter().chain([offset]);
            ensure!(
                !placing().any(|dim| dim.surely_lt(0)),
                Runtime,
                "strides and offsets cannot be negative, but got strides {strides:?} and offset {offset}"
            );
            let all = || shape.iter().chain(placing());
            let symbolic = all().any(|dim| dim.get().is_none()) && all().all(|dim| *dim != Dim::Overflow);
            ensure!(symbolic, Runtime, "the shape {shape:?} with strides {strides:?} overflows 64 bits");
        }
        let plain = geometry == Geometry::contiguous(shape.clone());
        Ok(Placement(Arc::new(Checked { geometry, layout, plain })))
    }

    /// What kernels see, and so an error if a size is symbolic.
    #[inline]
    pub fn layout(&self) -> Result<&Layout> {
        self.static_layout().ok_or_else(|| error!(Runtime, "the shape {:?} is symbolic", self.shape))
    }

    #[inline]
    pub fn static_layout(&self) -> Option<&Layout> {
        self.0.layout.as_ref()
    }

    /// The layout when each symbol has one middling value. It tells how the dimensions nest in memory,
    /// which is the same for all values.
    pub fn typical_layout(&self) -> Option<Cow<'_, Layout>> {
        if let Some(layout) = self.static_layout() {
            return Some(Cow::Borrowed(layout));
        }
        let number = |dim: &Dim| usize::try_from(dim.value(&|_| Some(1000))?).ok();
        let numbers = |dims: &[Dim]| dims.iter().map(number).collect::<Option<Sizes>>();
        Layout::new(numbers(&self.shape)?, numbers(&self.strides)?, 0).map(Cow::Owned)
    }

    /// This placement with each symbol that `bindings` names replaced by its value.
    pub fn substitute(&self, bindings: &Bindings) -> Result<Placement> {
        if self.static_layout().is_some() {
            return Ok(self.clone());
        }
        let all = |dims: &[Dim]| dims.iter().map(|dim| dim.substitute(bindings)).collect();
        let offset = self.offset.substitute(bindings);
        Placement::again(&Geometry { shape: all(&self.shape), strides: all(&self.strides), offset })
    }

    /// As [`new`](Self::new), for sizes whose conditions were recorded when they were first placed.
    /// Those that are still symbolic are checked when they get their values. Nothing is proved of them
    /// here, since a file could make that take any time.
    fn again(geometry: &Geometry) -> Result<Placement> {
        let Geometry { shape, strides, offset } = geometry;
        let all = || shape.iter().chain(strides).chain([offset]);
        if !all().any(|dim| matches!(dim, Dim::Symbolic(_))) {
            return Placement::new(geometry);
        }
        let possible = shape.len() <= MAX_RANK && all().all(|dim| may_be_at_most(0, dim));
        ensure!(
            possible,
            Runtime,
            "no tensor has the shape {shape:?}, the strides {strides:?} and the offset {offset}"
        );
        Ok(Placement(Arc::new(Checked { geometry: geometry.clone(), layout: None, plain: false })))
    }

    /// The same shape in row-major order from offset 0.
    #[inline]
    pub fn packed(&self) -> Result<Placement> {
        if self.0.plain { Ok(self.clone()) } else { Placement::contiguous(&self.shape) }
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let symbolic = || {
            let wanted = Geometry::contiguous(self.shape.clone()).strides;
            (0..wanted.len()).all(|dim| self.shape[dim] == 1 || self.strides[dim] == wanted[dim])
        };
        self.static_layout().map_or_else(symbolic, Layout::is_contiguous)
    }
}

impl Serialize for Placement {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.geometry.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Placement {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Placement, D::Error> {
        let geometry = Geometry::deserialize(deserializer)?;
        let Geometry { shape, strides, .. } = &geometry;
        if shape.len() != strides.len() {
            return Err(de::Error::custom(format!(
                "the sizes {shape:?} and strides {strides:?} differ in length"
            )));
        }
        Placement::again(&geometry).map_err(de::Error::custom)
    }
}

impl Deref for Placement {
    type Target = Geometry;

    #[inline]
    fn deref(&self) -> &Geometry {
        &self.0.geometry
    }
}
