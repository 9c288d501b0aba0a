//! The table of declared ops, from which bindings and stubs are made. `#[ops]` fills it.

mod value;
mod writing;

pub use inventory::submit;
pub use value::{Argument, Kind, Returned, ReturnedResult, Value};
pub use writing::{update, write_out};

use crate::{DType, Device, Options, Result, Tensor};

/// Keeps the traits of op families from being implemented elsewhere, so that they can grow.
pub trait Sealed {}

impl Sealed for Tensor {}

/// Where Python finds an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(pub &'static str);

impl Place {
    pub const METHOD: Place = Place("method");
    pub const PROPERTY: Place = Place("property");
    pub const FUNCTION: Place = Place("davy._ops");
    pub const FUNCTIONAL: Place = Place("davy.nn._ops");
    pub const LINALG: Place = Place("davy.linalg._ops");
    pub const FFT: Place = Place("davy.fft._ops");
    pub const SPECIAL: Place = Place("davy.special._ops");
    pub const PRIVATE: Place = Place("davy._C");
}

#[derive(Clone, Copy)]
pub struct Param {
    pub name: &'static str,
    pub kind: Kind,
    pub takes_none: bool,
    /// As Python writes it. A parameter without one is required.
    pub default: Option<&'static str>,
    pub keyword_only: bool,
}

impl Param {
    pub const fn of<'a, T: Argument<'a>>(
        name: &'static str,
        default: Option<&'static str>,
        keyword_only: bool,
    ) -> Param {
        Param { name, kind: T::KIND, takes_none: T::TAKES_NONE, default, keyword_only }
    }
}

/// One overload of an op.
pub struct Schema {
    /// The name, then its aliases.
    pub names: &'static [&'static str],
    pub places: &'static [Place],
    pub doc: &'static str,
    pub params: &'static [Param],
    /// The result's Python annotation.
    pub returns: &'static str,
    /// The fields of a named tuple, if the result is one.
    pub fields: &'static [&'static str],
    pub takes_out: bool,
    /// Whether `out` must have the result's very type.
    pub exact_out: bool,
    /// Overloads are tried in the order of the source.
    pub order: (&'static str, u32, usize),
    /// Takes one value of the right [`Kind`] for each parameter, or `Missing` for a default.
    pub run: fn(&[Value]) -> Result<Value>,
}

inventory::collect!(Schema);

/// Every declared op.
pub fn all() -> Vec<&'static Schema> {
    let mut schemas: Vec<_> = inventory::iter::<Schema>().collect();
    schemas.sort_by_key(|schema| (schema.order, schema.names));
    schemas
}

/// The keywords for which a parameter of type [`Options`] stands.
pub const FACTORY_PARAMS: [Param; 5] = [
    Param::of::<Option<DType>>("dtype", Some("None"), true),
    Param { name: "layout", kind: Kind::Layout, takes_none: true, default: Some("None"), keyword_only: true },
    Param::of::<Option<Device>>("device", Some("None"), true),
    Param::of::<Option<bool>>("pin_memory", Some("False"), true),
    Param::of::<Option<bool>>("requires_grad", Some("False"), true),
];

/// Reads [`FACTORY_PARAMS`]; the flag is `requires_grad`.
pub fn factory_options(values: &[Value]) -> Result<(Options, bool)> {
    let flag = |index: usize| matches!(values[index], Value::Bool(true));
    let allowed = !flag(3) || crate::capture::lazy::is_attached();
    ensure!(allowed, Runtime, "pin_memory=True needs an accelerator, and there is none");
    Ok((Options { dtype: Argument::read(&values[0]), device: Argument::read(&values[2]) }, flag(4)))
}
