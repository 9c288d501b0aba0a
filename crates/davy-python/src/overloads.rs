//! The one argument parser: matches a Python call to one of an op's overloads, and runs it.

use davy_core::Tensor;
use davy_core::schema::{self, Kind, Param, Schema, Value};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyTuple};
use smallvec::SmallVec;

use crate::errors::{Outcome, type_name};
use crate::in_flight::InFlight;
use crate::overrides::{self, Object, Occasion};
use crate::parse::{annotation, convert, convert_spread, is_list, to_number};
use crate::symbolic::as_operand;
use crate::tensor::{PyTensor, wrap_from};
use crate::{results, watch};

pub struct Overload {
    pub schema: &'static Schema,
    /// How many parameters can be passed by position.
    positional: usize,
    /// Whether the last of those is a list that may be spread out, as in `view(2, 3)`.
    pub spreads: bool,
    named_tuple: PyOnceLock<Py<PyAny>>,
}

/// All the overloads of one name in one place.
pub struct Overloads {
    pub name: &'static str,
    pub list: Vec<Overload>,
    /// The function as `__torch_function__` is shown it.
    pub public: PyOnceLock<Py<PyAny>>,
}

pub struct Call<'a, 'py> {
    /// A method's tensor comes first.
    pub positional: &'a [Bound<'py, PyAny>],
    pub keywords: &'a [(&'a str, &'a Bound<'py, PyAny>)],
}

/// Why an overload does not take a call.
enum Mismatch<'a, 'py> {
    TooMany,
    Unknown(&'a str),
    Twice(&'static str),
    Missing(&'static str),
    Type(&'static Param, &'a Bound<'py, PyAny>),
}

type Values = SmallVec<[Value; 14]>;

/// NumPy's spellings, which PyTorch takes too, and those that only one name of an op has there.
fn canonical(keyword: &str) -> &str {
    match keyword {
        "axis" => "dim",
        "keepdims" => "keepdim",
        "x" | "a" | "A" | "x1" | "self" | "tensor" => "input",
        "x2" => "other",
        "axis0" => "dim0",
        "axis1" => "dim1",
        "split_size_or_sections" | "split_sizes" => "split_size",
        "test_element" => "test_elements",
        other => other,
    }
}

impl Overload {
    pub fn new(schema: &'static Schema, is_method: bool) -> Overload {
        let positional = schema.params.iter().take_while(|param| !param.keyword_only).count();
        let own = &schema.params[usize::from(is_method)..positional];
        let spreads = matches!(own, [Param { kind: Kind::Ints | Kind::Dims | Kind::Tensors, .. }]);
        Overload { schema, positional, spreads, named_tuple: PyOnceLock::new() }
    }

    #[inline]
    fn bind<'a, 'py>(&self, call: &Call<'a, 'py>, values: &mut Values) -> Outcome<Option<Mismatch<'a, 'py>>> {
        let params = self.schema.params;
        let spread = self.spreads
            && call
                .positional
                .get(self.positional - 1)
                .is_some_and(|first| !is_list(first) && !first.is_none());
        if call.positional.len() > self.positional && !spread {
            return Ok(Some(Mismatch::TooMany));
        }
        let read = |param: &Param, object: &Bound<PyAny>| match object.is_none() {
            _ if param.kind == Kind::Bool && goes_by_truth(param, object) => {
                Ok(Some(Value::Bool(object.is_truthy()?)))
            }
            true => Ok(param.takes_none.then_some(Value::None)),
            false => convert(param.kind, object),
        };
        for (index, (param, object)) in params[..self.positional].iter().zip(call.positional).enumerate() {
            let value = match spread && index + 1 == self.positional {
                true => convert_spread(param.kind, call.positional[index..].iter().cloned())?,
                false => read(param, object)?,
            };
            let Some(value) = value else { return Ok(Some(Mismatch::Type(param, object))) };
            values.push(value);
        }
        let given = values.len();
        (given..params.len()).for_each(|_| values.push(Value::Missing));
        for &(keyword, object) in call.keywords {
            let find = |name: &str| params.iter().position(|param| param.name == name);
            let Some(index) = find(keyword).or_else(|| find(canonical(keyword))) else {
                if keyword == "out" && self.schema.takes_out {
                    continue;
                }
                return Ok(Some(Mismatch::Unknown(keyword)));
            };
            if !matches!(values[index], Value::Missing) {
                return Ok(Some(Mismatch::Twice(params[index].name)));
            }
            let Some(value) = read(&params[index], object)? else {
                return Ok(Some(Mismatch::Type(&params[index], object)));
            };
            values[index] = value;
        }
        let missing = params
            .iter()
            .zip(&*values)
            .skip(given)
            .find(|(param, value)| param.default.is_none() && matches!(value, Value::Missing));
        Ok(missing.map(|(param, _)| Mismatch::Missing(param.name)))
    }

    /// A factory that is given no type makes that of `out`. Random streams differ by type, so converting
    /// afterwards would not do.
    fn take_dtype_from(&self, out: &Bound<PyAny>, values: &mut Values) {
        let is_factory = |pair: &[Param]| pair[0].kind == Kind::DType && pair[1].kind == Kind::Layout;
        if let Some(at) = self.schema.params.windows(2).position(is_factory)
            && matches!(values[at], Value::Missing | Value::None)
            && let Ok(cell) = out.cast::<PyTensor>()
        {
            values[at] = Value::DType(cell.get().tensor(out.py()).dtype());
        }
    }

    fn tuple<'py>(&self, name: &str, items: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, fields) = (items.py(), self.schema.fields);
        if fields.is_empty() || !items.is_instance_of::<PyTuple>() {
            return Ok(items);
        }
        let make = || {
            let prefix = if self.schema.places == [schema::Place::LINALG] { "linalg_" } else { "" };
            let arguments = (format!("{prefix}{name}"), fields);
            py.import("davy.return_types")?.call_method1("_define", arguments).map(Bound::unbind)
        };
        self.named_tuple.get_or_try_init(py, make)?.bind(py).call1((items,))
    }

    /// As Python writes it; with types if `annotated`.
    pub fn signature(&self, annotated: bool) -> String {
        let mut parts = Vec::new();
        for (index, param) in self.schema.params.iter().enumerate() {
            parts.extend((index == self.positional).then(|| "*".to_owned()));
            let none = if param.takes_none { " | None" } else { "" };
            let kind = if annotated { format!(": {}{none}", annotation(param.kind)) } else { String::new() };
            parts.push(format!(
                "{}{kind}{}",
                param.name,
                param.default.map_or(String::new(), |text| format!("={text}"))
            ));
        }
        if self.schema.takes_out {
            parts.extend((self.positional == self.schema.params.len()).then(|| "*".to_owned()));
            parts.push("out=None".into());
        }
        parts.join(", ")
    }

    fn explain(&self, mismatch: &Mismatch, call: &Call) -> String {
        match mismatch {
            Mismatch::TooMany => format!(
                "takes at most {} positional arguments, not {}",
                self.positional,
                call.positional.len()
            ),
            Mismatch::Unknown(name) => format!("has no argument '{name}'"),
            Mismatch::Twice(name) => format!("got '{name}' twice"),
            Mismatch::Missing(name) => format!("needs the argument '{name}'"),
            Mismatch::Type(param, object) => {
                let spread =
                    self.spreads && matches!(param.kind, Kind::Ints | Kind::Dims) && !is_list(object);
                let got = if spread {
                    describe_all(call.positional[self.positional - 1..].iter().cloned())
                } else {
                    describe(object)
                };
                format!("argument '{}' must be {}, not {got}", param.name, annotation(param.kind))
            }
        }
    }
}

fn describe(object: &Bound<PyAny>) -> String {
    match is_list(object).then(|| object.try_iter().ok()).flatten() {
        Some(items) => format!("{} of {}", type_name(object), describe_all(items.take(1000).flatten())),
        None => type_name(object),
    }
}

/// PyTorch tests these flags in Python, so programs such as `ReLU(128)` run there.
fn goes_by_truth(param: &Param, object: &Bound<PyAny>) -> bool {
    matches!(param.name, "inplace" | "return_indices")
        && (object.is_none() || matches!(to_number(object), Ok(Some(_))))
}

fn describe_all<'py>(items: impl Iterator<Item = Bound<'py, PyAny>>) -> String {
    let names: std::collections::BTreeSet<_> = items.map(|item| type_name(&item)).collect();
    if names.is_empty() { "nothing".into() } else { Vec::from_iter(names).join(" and ") }
}

impl Overloads {
    /// `None` if no overload takes these arguments.
    #[inline]
    pub fn try_call<'py>(
        &'static self,
        py: Python<'py>,
        call: &Call<'_, 'py>,
        watched: bool,
    ) -> Outcome<Option<Bound<'py, PyAny>>> {
        let mut values = Values::new();
        for overload in &self.list {
            if overload.bind(call, &mut values)?.is_some() {
                values.clear();
                continue;
            }
            let out = call.keywords.iter().find(|(keyword, object)| *keyword == "out" && !object.is_none());
            if let Some((_, out)) = out {
                self.targets(out)?;
                overload.take_dtype_from(out, &mut values);
            }
            let _in_flight = InFlight::enter(&self.name);
            let _called = davy_core::capture::lazy::Called::enter(self.name);
            let result = match watched {
                false => (overload.schema.run)(&values),
                true => watch::run(self.name, overload.schema, &values, out.is_some()),
            };
            let result = result.map_err(|error| error.in_op(self.name))?;
            let object = match (result, out) {
                (result, Some((_, out))) => self.write_out(result, out, overload.schema.exact_out)?,
                (Value::Tensor(tensor), None) => {
                    return Ok(Some(same_or_new(py, tensor, call, &values)?));
                }
                (Value::Tensors(tensors), None) => {
                    let objects =
                        tensors.into_iter().map(|part| wrap_from(py, part, call.positional.first()));
                    PyTuple::new(py, objects.collect::<PyResult<Vec<_>>>()?)?.into_any()
                }
                (other, None) => results::object(py, other)?,
            };
            return Ok(Some(overload.tuple(self.name, object)?));
        }
        self.try_with_symbols_as_tensors(py, call)
    }

    /// A symbolic number that no overload takes as a size may still be an operand.
    #[cold]
    #[inline(never)]
    fn try_with_symbols_as_tensors<'py>(
        &'static self,
        py: Python<'py>,
        call: &Call<'_, 'py>,
    ) -> Outcome<Option<Bound<'py, PyAny>>> {
        let given: Vec<_> =
            call.positional.iter().chain(call.keywords.iter().map(|pair| pair.1)).cloned().collect();
        let replaced = given.iter().map(|object| as_operand(object, &given)).collect::<PyResult<Vec<_>>>()?;
        if given.iter().zip(&replaced).all(|(old, new)| old.is(new)) {
            return Ok(None);
        }
        let (positional, named) = replaced.split_at(call.positional.len());
        let keywords: Vec<_> = call.keywords.iter().map(|pair| pair.0).zip(named).collect();
        self.try_call(py, &Call { positional, keywords: &keywords }, watch::is_on())
    }

    #[inline]
    pub fn call<'py>(&'static self, py: Python<'py>, call: &Call<'_, 'py>) -> Outcome<Bound<'py, PyAny>> {
        let watched = watch::is_on();
        if watched && let Some(answer) = self.offer(py, Occasion::Watched, call)? {
            return Ok(answer);
        }
        if let Some(result) = self.try_call(py, call, watched)? {
            return Ok(result);
        }
        if let Some(answer) = self.offer(py, Occasion::Refused, call)? {
            return Ok(answer);
        }
        match self.try_older_form(py, call)? {
            Some(result) => Ok(result),
            None => Err(PyTypeError::new_err(self.explain(call)?).into()),
        }
    }

    /// Python rewrites the forms of a call that PyTorch keeps only for old programs.
    #[cold]
    #[inline(never)]
    fn try_older_form<'py>(
        &'static self,
        py: Python<'py>,
        call: &Call<'_, 'py>,
    ) -> Outcome<Option<Bound<'py, PyAny>>> {
        let given =
            (self.name, PyTuple::new(py, call.positional)?, call.keywords.iter().copied().into_py_dict(py)?);
        let rewritten = py.import("davy._older_forms")?.call_method1("rewrite", given)?;
        if rewritten.is_none() {
            return Ok(None);
        }
        let (positional, named): (Vec<Object>, Vec<(String, Object)>) = rewritten.extract()?;
        let keywords: Vec<_> = named.iter().map(|(name, object)| (name.as_str(), object)).collect();
        self.try_call(py, &Call { positional: &positional, keywords: &keywords }, watch::is_on())
    }

    #[inline(never)]
    fn offer<'py>(
        &self,
        py: Python<'py>,
        occasion: Occasion,
        call: &Call<'_, 'py>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let function =
            || Ok(self.public.get(py).expect("Python calls only what is registered").bind(py).clone());
        overrides::offer(py, occasion, Some(self.name), &function, call)
    }

    #[cold]
    fn explain(&self, call: &Call) -> Outcome<String> {
        let mut reasons = Vec::new();
        for overload in &self.list {
            let mismatch = overload.bind(call, &mut Values::new())?;
            reasons.extend(mismatch.map(|mismatch| (overload, overload.explain(&mismatch, call))));
        }
        let name = self.name;
        let line = |(overload, reason): &(&Overload, String)| {
            format!("\n  {name}({}): {reason}", overload.signature(true))
        };
        Ok(match &reasons[..] {
            [(_, reason), rest @ ..] if rest.iter().all(|(_, other)| other == reason) => {
                format!("{name}: {reason}")
            }
            _ => format!(
                "{name}: no form takes these arguments{}",
                reasons.iter().map(line).collect::<String>()
            ),
        })
    }

    /// The tensors in `out`. It is asked before the op too, which may draw random numbers.
    fn targets<'py>(&self, out: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyTensor>>> {
        let objects =
            if is_list(out) { out.try_iter()?.collect::<PyResult<_>>()? } else { vec![out.clone()] };
        let refuse =
            |_| PyTypeError::new_err(format!("{}: out must hold tensors, not {}", self.name, describe(out)));
        objects.into_iter().map(|object| object.cast_into().map_err(refuse)).collect()
    }

    fn write_out<'py>(
        &self,
        result: Value,
        out: &Bound<'py, PyAny>,
        exact: bool,
    ) -> Outcome<Bound<'py, PyAny>> {
        let results = match (result, is_list(out)) {
            (Value::Tensors(results), true) => results,
            (Value::Tensor(result), false) => vec![result],
            (_, is_list) => {
                let wanted = if is_list { "one tensor" } else { "a tuple of tensors" };
                return Err(PyTypeError::new_err(format!("{}: out must be {wanted}", self.name)).into());
            }
        };
        let cells = self.targets(out)?;
        let mut outs: Vec<Tensor> = cells.iter().map(|cell| cell.get().tensor(out.py())).collect();
        let written = schema::write_out(&results, &mut outs, exact);
        cells.iter().zip(outs).for_each(|(cell, tensor)| cell.get().update(out.py(), &tensor));
        written.map_err(|error| error.in_op(self.name))?;
        Ok(if is_list(out) { PyTuple::new(out.py(), cells)?.into_any() } else { out.clone() })
    }
}

/// An op that returns one of its arguments returns that very object.
#[inline]
fn same_or_new<'py>(
    py: Python<'py>,
    result: Tensor,
    call: &Call<'_, 'py>,
    values: &[Value],
) -> PyResult<Bound<'py, PyAny>> {
    for (object, value) in call.positional.iter().zip(values) {
        if matches!(value, Value::Tensor(argument) if argument.is(&result))
            && let Ok(cell) = object.cast::<PyTensor>()
        {
            cell.get().update(py, &result);
            return Ok(object.clone());
        }
    }
    let mut named = call.keywords.iter().filter_map(|(_, object)| object.cast::<PyTensor>().ok());
    if let Some(cell) = named.find(|cell| cell.get().tensor(py).is(&result)) {
        cell.get().update(py, &result);
        return Ok(cell.clone().into_any());
    }
    wrap_from(py, result, call.positional.first())
}
