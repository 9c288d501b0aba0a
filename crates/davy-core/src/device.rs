//! Where a tensor lives, and the other choices that a factory takes.

use std::fmt;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::{DType, Result, Tensor, modes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[serde(rename_all = "snake_case")]
pub enum Device {
    Cpu,
    /// Tensors here have a shape and a type but no values.
    Meta,
    /// Ops here wait, and XLA runs many at once. Only the Python package has its runtime.
    #[doc(hidden)]
    Xla,
}

static XLA_NAME: OnceLock<&str> = OnceLock::new();

impl Device {
    pub fn name(self) -> &'static str {
        match self {
            Device::Cpu => "cpu",
            Device::Meta => "meta",
            Device::Xla => XLA_NAME.get().unwrap_or(&"xla"),
        }
    }

    /// A GPU is both `xla` and `cuda`. It goes by the name that the program used first.
    #[doc(hidden)]
    pub fn call_xla(name: &'static str) {
        XLA_NAME.get_or_init(|| name);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The order in which a new tensor's elements lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[serde(rename_all = "snake_case")]
pub enum MemoryFormat {
    Contiguous,
    /// That of the tensor it is made from.
    Preserve,
    ChannelsLast,
    ChannelsLast3d,
}

impl MemoryFormat {
    /// The dimensions from outermost to innermost. `Preserve` has no order of its own.
    pub(crate) fn order(self, rank: usize) -> Result<Vec<usize>> {
        let needed = match self {
            MemoryFormat::Contiguous => return Ok((0..rank).collect()),
            MemoryFormat::Preserve => bail!(Runtime, "preserve_format names no order of its own"),
            MemoryFormat::ChannelsLast => 4,
            MemoryFormat::ChannelsLast3d => 5,
        };
        ensure!(rank == needed, Runtime, "this channels-last format needs {needed} dimensions, not {rank}");
        Ok([0].into_iter().chain(2..rank).chain([1]).collect())
    }
}

/// The type and device of a new tensor. What is left out takes its default.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    pub dtype: Option<DType>,
    pub device: Option<Device>,
}

impl Options {
    pub fn new(dtype: DType, device: Device) -> Options {
        Options { dtype: Some(dtype), device: Some(device) }
    }

    /// Fills what is left out from `tensor`.
    #[doc(hidden)]
    pub fn or_like(self, tensor: &Tensor) -> Options {
        Options::new(self.dtype.unwrap_or(tensor.dtype()), self.device.unwrap_or(tensor.device()))
    }

    /// Fills in the type if it is left out.
    #[doc(hidden)]
    pub fn or_dtype(self, dtype: DType) -> Options {
        Options { dtype: self.dtype.or(Some(dtype)), ..self }
    }

    pub fn dtype(self) -> DType {
        self.dtype.unwrap_or_else(modes::default_dtype)
    }

    pub fn device(self) -> Device {
        self.device.unwrap_or_else(modes::default_device)
    }
}

impl From<DType> for Options {
    fn from(dtype: DType) -> Options {
        Options { dtype: Some(dtype), device: None }
    }
}
