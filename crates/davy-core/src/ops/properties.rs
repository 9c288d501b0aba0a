//! Questions about a tensor's shape and type.

use crate::prelude::*;

#[ops]
impl Tensor {
    /// The size of one dimension, or with no `dim` the shape.
    #[op(method, hidden, name = "size")]
    fn size_or_shape(&self, dim: Option<i64>) -> Result<Value> {
        Ok(match dim {
            Some(dim) => Value::Dim(self.size(dim)?.clone()),
            None => Value::Dims(self.shape().to_vec()),
        })
    }

    /// The distance in elements between neighbours along one dimension, or with no `dim` along each.
    #[op(method, hidden, name = "stride")]
    fn stride_or_strides(&self, dim: Option<i64>) -> Result<Value> {
        let strides = self.geometry().strides;
        Ok(match dim {
            Some(dim) => Value::Dim(strides[self.axis(dim)?].clone()),
            None => Value::Strides(strides.into_vec()),
        })
    }

    /// The first element's place in the storage.
    #[op(method)]
    fn storage_offset(&self) -> Result<Dim> {
        Ok(self.geometry().offset)
    }

    /// The number of elements.
    #[op(function, method, hidden, name = "numel", alias = "nelement")]
    fn count_elements(&self) -> Result<Dim> {
        Ok(self.numel())
    }

    /// Whether the elements are real floating-point numbers.
    #[op(function, method, hidden)]
    fn is_floating_point(&self) -> Result<bool> {
        Ok(self.dtype().is_float())
    }

    /// Whether the elements are complex numbers.
    #[op(function, method, hidden)]
    fn is_complex(&self) -> Result<bool> {
        Ok(self.dtype().is_complex())
    }

    /// Whether the one element is not zero.
    #[op(function, method)]
    fn is_nonzero(&self) -> Result<bool> {
        ensure!(
            self.numel() == 1,
            Runtime,
            "the truth of a tensor with {} elements is ambiguous",
            self.numel()
        );
        Ok(!self.item()?.is(0.0))
    }

    /// The type in which two operands meet.
    #[op(function, hidden)]
    fn result_type(input: Operand, other: Operand) -> Result<DType> {
        Ok(promotion::result_type(&[input, other]))
    }

    /// The smallest type that both fit.
    #[op(function, hidden)]
    fn promote_types(type1: DType, type2: DType) -> Result<DType> {
        Ok(promotion::promote(type1, type2))
    }

    /// Whether a result of one type may be written to a tensor of the other.
    #[op(function, hidden)]
    fn can_cast(from_: DType, to: DType) -> Result<bool> {
        Ok(promotion::can_cast(from_, to))
    }
}
