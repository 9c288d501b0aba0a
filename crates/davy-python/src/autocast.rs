//! Mixed precision: converts the arguments of the ops that Python calls, as a table of their names says.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::LazyLock;

use davy_core::schema::{Schema, Value};
use davy_core::{DType, Device, Result, Tensor, capture, modes};
use pyo3::prelude::*;

use crate::parse::Parsed;
use crate::watch::Watch;

#[derive(Clone, Copy)]
enum Policy {
    /// The region's type, for products.
    Lower,
    /// `float32`, for ops that need its range or precision.
    Single,
    /// `float32` if an argument has it.
    Widest,
    /// The type of a recurrent layer's state, which the gates do not narrow.
    AsState,
}

/// PyTorch's choices on a CPU, with the ops that it builds from those. An entry serves all the overloads
/// and places of a name, but not its in-place form.
const TABLE: [(Policy, &str); 4] = [
    (
        Policy::Lower,
        "linear matmul mm bmm addmm addbmm baddbmm vecdot tensordot einsum inner multi_dot chain_matmul
         matrix_power cov corrcoef prelu scaled_dot_product_attention
         conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
         recurrent rnn_tanh_cell rnn_relu_cell",
    ),
    (
        Policy::Single,
        "binary_cross_entropy binary_cross_entropy_with_logits cosine_embedding_loss cross_entropy ctc_loss
         hinge_embedding_loss huber_loss kl_div l1_loss margin_ranking_loss mse_loss multi_margin_loss
         multilabel_margin_loss nll_loss poisson_nll_loss smooth_l1_loss soft_margin_loss triplet_margin_loss
         adaptive_avg_pool3d adaptive_max_pool3d adaptive_max_pool3d_with_indices avg_pool3d lp_pool3d
         max_pool3d fractional_max_pool max_unpool1d max_unpool2d max_unpool3d grid_sample pad interpolate
         cdist polar prod quantile nanquantile trace view_as_complex
         stft fft ifft fft2 ifft2 fftn ifftn rfft irfft rfft2 irfft2 rfftn irfftn hfft ihfft
         cholesky cholesky_ex cholesky_inverse cholesky_solve cond eig eigh eigvals eigvalsh geqrf
         householder_product inv inv_ex inverse lstsq lu lu_solve matrix_rank matrix_sqrth orgqr ormqr
         pinverse qr solve svd svdvals tensorinv tensorsolve triangular_solve",
    ),
    (Policy::Widest, "index_copy"),
    (Policy::AsState, "gru_cell lstm_cell"),
];

/// PyTorch's choices on a GPU, which serve the lazy device wherever it runs.
const DEVICE_TABLE: [(Policy, &str); 3] = [
    (
        Policy::Lower,
        "linear matmul mm mv bmm addmm addmv addr addbmm baddbmm vecdot einsum inner multi_dot chain_matmul
         matrix_power cov corrcoef prelu scaled_dot_product_attention
         conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
         recurrent rnn_tanh_cell rnn_relu_cell gru_cell lstm_cell",
    ),
    (
        Policy::Single,
        "binary_cross_entropy binary_cross_entropy_with_logits cosine_embedding_loss cross_entropy
         hinge_embedding_loss huber_loss kl_div l1_loss margin_ranking_loss mse_loss multi_margin_loss
         multilabel_margin_loss nll_loss poisson_nll_loss smooth_l1_loss soft_margin_loss triplet_margin_loss
         acos asin cosh sinh tan erfinv exp expm1 log log10 log1p log2 pow reciprocal rsqrt softplus
         sum prod cumsum cumprod logsumexp softmax softmin log_softmax layer_norm group_norm rms_norm
         norm vector_norm matrix_norm normalize renorm dist cdist pdist cosine_similarity interpolate
         matrix_sqrth",
    ),
    (
        Policy::Widest,
        "addcdiv addcmul atan2 bilinear cross dot vdot grid_sample index_put scatter_add tensordot",
    ),
];

fn policy(name: &str, values: &[Value], device: Device) -> Option<Policy> {
    static BY_NAME: LazyLock<[HashMap<&str, Policy>; 2]> = LazyLock::new(|| {
        let entries = |(policy, names): (Policy, &'static str)| {
            names.split_whitespace().map(move |name| (name, policy))
        };
        [&TABLE[..], &DEVICE_TABLE].map(|table| table.iter().copied().flat_map(entries).collect())
    });
    let listed = *BY_NAME[usize::from(device == Device::Xla)].get(name)?;
    // With some arguments, PyTorch builds these from other ops.
    let applies = match (name, values) {
        ("recurrent", [_, _, _, Value::Str(mode), ..]) if mode == "GRU" && device == Device::Cpu => {
            return Some(Policy::AsState);
        }
        ("einsum", [Value::Str(equation), ..]) => contracts(equation),
        ("inner", [Value::Tensor(a), Value::Tensor(b)]) => a.dim().min(b.dim()) > 0 && a.dim() + b.dim() > 2,
        ("interpolate", [Value::Tensor(input), _, _, Value::Str(mode), ..]) => {
            mode == "area" && input.dim() == 5
        }
        ("interpolate", _) => false,
        ("tensordot", [Value::Tensor(a), Value::Tensor(b), Value::Ints(of_a), Value::Ints(of_b), ..])
            if is_one_sum(a, of_a) && is_one_sum(b, of_b) =>
        {
            return Some(Policy::Widest);
        }
        ("matrix_power", [_, Value::Int(..0)]) => return Some(Policy::Single),
        ("matrix_power", values) => matches!(values, [_, Value::Int(2..)]),
        ("pad", values) => {
            matches!(values, [_, _, Value::Str(mode), ..] if mode == "reflect" || mode == "replicate")
        }
        _ => true,
    };
    applies.then_some(listed)
}

/// Whether a sum over `dims` leaves one element.
fn is_one_sum(tensor: &Tensor, dims: &[i64]) -> bool {
    let rank = tensor.dim() as i64;
    let is_summed = |dim: i64| dims.contains(&dim) || dims.contains(&(dim - rank));
    (0..).zip(tensor.shape()).all(|(dim, size)| is_summed(dim) || *size == 1)
}

/// Whether an equation sums over a subscript that two operands share. An outer product does not.
fn contracts(equation: &str) -> bool {
    let (operands, output) = equation.split_once("->").unwrap_or((equation, ""));
    let shared = |label: char| operands.split(',').filter(|operand| operand.contains(label)).count() > 1;
    operands.chars().any(|label| label.is_ascii_alphabetic() && !output.contains(label) && shared(label))
}

/// A weight in the region's type.
struct Conversion {
    original: Tensor,
    version: u64,
    converted: Tensor,
}

#[derive(Default)]
struct Region {
    /// The lower types on the CPU and on the lazy device, and whether weights are converted once, if this
    /// thread's ops are converted at all.
    active: Option<([Option<DType>; 2], bool, Watch)>,
    /// By the original's storage.
    copies: HashMap<usize, Conversion>,
}

thread_local! {
    static REGION: RefCell<Region> = RefCell::default();
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(_set_autocast, module)?)?;
    module.add_function(wrap_pyfunction!(clear_autocast_cache, module)?)
}

#[pyfunction]
fn _set_autocast(on_cpu: Option<Parsed<DType>>, on_device: Option<Parsed<DType>>, keeps_copies: bool) {
    let lower = [on_cpu, on_device].map(|lower| lower.map(|lower| lower.0));
    let active = (lower != [None; 2]).then(|| (lower, keeps_copies, Watch::begin()));
    REGION.with_borrow_mut(|region| region.active = active);
}

/// Forgets the converted weights of this thread.
#[pyfunction]
fn clear_autocast_cache() {
    drop(REGION.with_borrow_mut(|region| std::mem::take(&mut region.copies)));
}

fn tensors(value: &Value) -> &[Tensor] {
    match value {
        Value::Tensor(tensor) => std::slice::from_ref(tensor),
        Value::Tensors(tensors) => tensors,
        _ => &[],
    }
}

/// Converts a weight once, unless it has been written since or the gradient mode has changed.
fn convert_weight(weight: &Tensor, dtype: DType) -> Result<Tensor> {
    let serves = |copy: &&Conversion| {
        copy.original.is(weight)
            && (copy.version, copy.converted.dtype()) == (weight.version(), dtype)
            && copy.converted.shape() == weight.shape()
            && copy.converted.requires_grad() == modes::is_grad_enabled()
            && copy.converted.is_inference() == modes::get().inference
    };
    let key = weight.storage().id();
    let known = |region: &Region| region.copies.get(&key).filter(serves).map(|copy| copy.converted.clone());
    if let Some(converted) = REGION.with_borrow(known) {
        return Ok(converted);
    }
    let (version, converted) = (weight.version(), weight.to_dtype(dtype)?);
    let copy = Conversion { original: weight.clone(), version, converted: converted.clone() };
    drop(REGION.with_borrow_mut(|region| region.copies.insert(key, copy)));
    Ok(converted)
}

/// The arguments with which the op runs, if they are not `values`.
pub fn cast(name: &str, schema: &Schema, values: &[Value]) -> Result<Option<Vec<Value>>> {
    let active = REGION.try_with(|region| region.borrow().active.as_ref().map(|active| (active.0, active.1)));
    let Ok(Some((lower, keeps_copies))) = active else { return Ok(None) };
    let is_on_device = values.iter().flat_map(tensors).any(|tensor| tensor.device() == Device::Xla);
    let Some(lower) = lower[usize::from(is_on_device)] else { return Ok(None) };
    let device = if is_on_device { Device::Xla } else { Device::Cpu };
    let is_eligible = |tensor: &Tensor| {
        tensor.dtype().is_float() && tensor.dtype() != DType::Float64 && tensor.device() == device
    };
    let eligible = || values.iter().flat_map(tensors).filter(|tensor| is_eligible(tensor));
    let dtype = match policy(name, values, device) {
        None => return Ok(None),
        Some(Policy::Lower) => lower,
        Some(Policy::Widest) if eligible().all(|tensor| tensor.dtype() == lower) => lower,
        Some(Policy::Single | Policy::Widest) => DType::Float32,
        Some(Policy::AsState) => {
            let state = schema.params.iter().position(|param| param.name == "hx").map(|at| &values[at]);
            let state = state.into_iter().flat_map(tensors).find(|tensor| is_eligible(tensor));
            state.or_else(|| eligible().next()).map_or(lower, Tensor::dtype)
        }
    };
    let keeps_copies = keeps_copies && dtype == lower && !capture::is_tracing();
    let convert = |tensor: &Tensor| match () {
        () if !is_eligible(tensor) || tensor.dtype() == dtype => Ok(tensor.clone()),
        () if keeps_copies && tensor.requires_grad() && !tensor.is_view() && tensor.is_leaf() => {
            convert_weight(tensor, dtype)
        }
        () => tensor.to_dtype(dtype),
    };
    let convert_all = |value: &Value| match value {
        Value::Tensor(tensor) => convert(tensor).map(Value::Tensor),
        Value::Tensors(tensors) => tensors.iter().map(convert).collect::<Result<_>>().map(Value::Tensors),
        other => Ok(other.clone()),
    };
    values.iter().map(convert_all).collect::<Result<_>>().map(Some)
}
