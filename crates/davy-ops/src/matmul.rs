//! Products of vectors, matrices and tensors.

mod contraction;
mod equation;
mod product;
pub(crate) mod strided;

use self::contraction::{Labels, Term, contract};
use self::product::Product;
pub(crate) use self::product::broadcasts_to;
use davy_core::prelude::*;

#[inline]
fn check_ranks(operands: [&Tensor; 2], ranks: [usize; 2]) -> Result<()> {
    let [left, right] = operands.map(Tensor::shape);
    ensure!(
        [left.len(), right.len()] == ranks,
        Runtime,
        "the operands must have {} and {} dimensions, but their shapes are {left:?} and {right:?}",
        ranks[0],
        ranks[1]
    );
    Ok(())
}

fn check_batches(operands: [&Tensor; 2]) -> Result<()> {
    check_ranks(operands, [3, 3])?;
    let [left, right] = operands.map(Tensor::shape);
    ensure!(
        left[0].require_eq(&right[0]),
        Runtime,
        "the batch sizes of shapes {left:?} and {right:?} differ"
    );
    Ok(())
}

fn add_product(addend: &Tensor, [left, right]: [&Tensor; 2], beta: Scalar, alpha: Scalar) -> Result<Tensor> {
    [alpha, beta].into_iter().try_for_each(|factor| factor.check_fits_widened(addend.dtype()))?;
    Product::scaled(alpha, beta).of(left, right, Some(addend))
}

/// Products of vectors, matrices and tensors.
#[ops]
impl MatmulOps for Tensor {
    /// The matrix product. Leading dimensions are batches and broadcast; a vector stands for one row
    /// on the left, and one column on the right.
    #[op(function, method, linalg, exact_out)]
    fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        Product::PLAIN.of(self, other, None)
    }

    /// The product of two matrices.
    #[op(function, method, exact_out)]
    fn mm(&self, mat2: &Tensor) -> Result<Tensor> {
        check_ranks([self, mat2], [2, 2])?;
        Product::PLAIN.of(self, mat2, None)
    }

    /// The products of two equally long batches of matrices.
    #[op(function, method, exact_out)]
    fn bmm(&self, mat2: &Tensor) -> Result<Tensor> {
        check_batches([self, mat2])?;
        Product::PLAIN.of(self, mat2, None)
    }

    /// The product of a matrix and a vector.
    #[op(function, method, exact_out)]
    fn mv(&self, vec: &Tensor) -> Result<Tensor> {
        check_ranks([self, vec], [2, 1])?;
        Product::PLAIN.of(self, vec, None)
    }

    /// The sum of the products of two vectors' elements.
    #[op(function, method, exact_out)]
    fn dot(&self, tensor: &Tensor) -> Result<Tensor> {
        check_ranks([self, tensor], [1, 1])?;
        Product::PLAIN.of(self, tensor, None)
    }

    /// The dot product, with the first vector conjugated.
    #[op(function, method, exact_out)]
    fn vdot(&self, other: &Tensor) -> Result<Tensor> {
        self.conj()?.dot(other)
    }

    /// The dot products of all pairs of vectors along the two last dimensions.
    #[op(function, method, exact_out)]
    fn inner(&self, other: &Tensor) -> Result<Tensor> {
        let (Some(left), Some(right)) = (self.shape().last(), other.shape().last()) else {
            return self.mul(other);
        };
        ensure!(
            left.require_eq(right),
            Runtime,
            "the last sizes of shapes {:?} and {:?} differ",
            self.shape(),
            other.shape()
        );
        self.tensordot(other, &[-1], &[-1])
    }

    /// The matrix of all products of two vectors' elements.
    #[op(function, method, out, alias = "ger")]
    fn outer(&self, vec2: &Tensor) -> Result<Tensor> {
        check_ranks([self, vec2], [1, 1])?;
        self.unsqueeze(1)?.mul(vec2)
    }

    /// `beta * input + alpha * mat1 @ mat2`. If `beta` is 0, the input's values are not read.
    #[op(function, method, inplace, exact_out)]
    fn addmm(
        &self,
        mat1: &Tensor,
        mat2: &Tensor,
        #[keyword]
        #[default(1)]
        beta: Scalar,
        #[default(1)] alpha: Scalar,
    ) -> Result<Tensor> {
        check_ranks([mat1, mat2], [2, 2])?;
        add_product(self, [mat1, mat2], beta, alpha)
    }

    /// As `addmm`, for a matrix and a vector.
    #[op(function, method, inplace_function, exact_out)]
    fn addmv(
        &self,
        mat: &Tensor,
        vec: &Tensor,
        #[keyword]
        #[default(1)]
        beta: Scalar,
        #[default(1)] alpha: Scalar,
    ) -> Result<Tensor> {
        check_ranks([mat, vec], [2, 1])?;
        add_product(self, [mat, vec], beta, alpha)
    }

    /// As `addmm`, for each pair of matrices in two batches.
    #[op(function, method, inplace, exact_out)]
    fn baddbmm(
        &self,
        batch1: &Tensor,
        batch2: &Tensor,
        #[keyword]
        #[default(1)]
        beta: Scalar,
        #[default(1)] alpha: Scalar,
    ) -> Result<Tensor> {
        check_batches([batch1, batch2])?;
        add_product(self, [batch1, batch2], beta, alpha)
    }

    /// As `addmm`, for the sum of the products of two batches.
    #[op(function, method, inplace, exact_out)]
    fn addbmm(
        &self,
        batch1: &Tensor,
        batch2: &Tensor,
        #[keyword]
        #[default(1)]
        beta: Scalar,
        #[default(1)] alpha: Scalar,
    ) -> Result<Tensor> {
        check_batches([batch1, batch2])?;
        let (left, right) = (batch1.shape(), batch2.shape());
        ensure!(
            left[2].require_eq(&right[1]),
            Runtime,
            "the matrices in shapes {left:?} and {right:?} cannot be multiplied"
        );
        add_product(
            self,
            [&batch1.transpose(0, 1)?.flatten_with(1, 2)?, &batch2.flatten_with(0, 1)?],
            beta,
            alpha,
        )
    }

    /// As `addmm`, for the outer product of two vectors. The types are promoted.
    #[op(function, method, inplace, out)]
    fn addr(
        &self,
        vec1: &Tensor,
        vec2: &Tensor,
        #[keyword]
        #[default(1)]
        beta: Scalar,
        #[default(1)] alpha: Scalar,
    ) -> Result<Tensor> {
        check_ranks([vec1, vec2], [1, 1])?;
        let dtype = [vec1, vec2].into_iter().map(Tensor::dtype).fold(self.dtype(), promotion::promote);
        [beta, alpha].into_iter().try_for_each(|factor| factor.check_scales(dtype))?;
        // Bools are added and multiplied as integers that are 0 or 1.
        let work = if dtype == DType::Bool { DType::UInt8 } else { dtype };
        let [beta, alpha] =
            [beta, alpha].map(|factor| if dtype == DType::Bool { factor.rounded(dtype) } else { factor });
        let [addend, left, right] = [self, vec1, vec2].map(|operand| operand.to_dtype(work));
        // Unlike the other products, this one keeps a NaN when `alpha` is 0.
        let vectors = [&left?.mul(alpha)?.unsqueeze(1)?, &right?.unsqueeze(0)?];
        add_product(&addend?, vectors, beta, 1.into())?.to_dtype(dtype)
    }

    /// The Kronecker product: a block that is `other` times each element of the input.
    #[op(function, method, out)]
    fn kron(&self, other: &Tensor) -> Result<Tensor> {
        let (rank, one) = (self.dim().max(other.dim()), Dim::from(1));
        let (mut left, mut right, mut shape) = (Shape::new(), Shape::new(), Shape::new());
        for place in (0..rank).rev() {
            let [outer, inner] =
                [self, other].map(|operand| operand.shape().iter().rev().nth(place).unwrap_or(&one));
            left.extend([outer.clone(), one.clone()]);
            right.extend([one.clone(), inner.clone()]);
            shape.push(outer * inner);
        }
        self.reshape(&left)?.mul(&other.reshape(&right)?)?.reshape(&shape)
    }

    /// Multiplies, and sums over pairs of dimensions. The others remain, those of the input first.
    #[op(private, out)]
    fn tensordot(&self, other: &Tensor, dims_self: &[i64], dims_other: &[i64]) -> Result<Tensor> {
        ensure!(
            dims_self.len() == dims_other.len(),
            Runtime,
            "the dimensions {dims_self:?} and {dims_other:?} must pair up"
        );
        ensure!(
            self.dtype() == other.dtype(),
            Runtime,
            "both operands must have one type, not {} and {}",
            self.dtype(),
            other.dtype()
        );
        let (rank, summed) = (self.dim(), DimSet::new(dims_self, self.dim())?);
        DimSet::new(dims_other, other.dim())?;
        let mut labels: Labels = (rank..rank + other.dim()).collect();
        for (&left, &right) in dims_self.iter().zip(dims_other) {
            labels[other.axis(right)?] = self.axis(left)?;
        }
        let kept = (0..rank).filter(|&dim| !summed.contains(dim));
        let output: Labels = kept.chain(labels.iter().copied().filter(|&label| label >= rank)).collect();
        let terms = vec![
            Term { tensor: self.clone(), labels: (0..rank).collect() },
            Term { tensor: other.clone(), labels },
        ];
        // Unlike `einsum`, it never widens integers, also where a summed dimension broadcasts.
        contract(terms, &output, &|dim| format!("the summed dimension {dim}"))?.to_dtype(self.dtype())
    }

    /// Multiplies the operands and sums over the subscripts that the equation's output leaves out,
    /// as in `"bij,bjk->bik"`.
    #[op(private)]
    fn einsum(equation: &str, operands: &[Tensor]) -> Result<Tensor> {
        equation::evaluate(equation, operands)
    }

    /// `input @ weight.T + bias`.
    #[op(functional, exact_out)]
    fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        ensure!(
            weight.dim() <= 2,
            Runtime,
            "the weight must be a matrix or a vector, but has shape {:?}",
            weight.shape()
        );
        Product::TRANSPOSED.of(self, weight, bias)
    }

    /// `input1 @ weight[i] @ input2 + bias[i]` for each output feature `i`.
    #[op(function, functional)]
    fn bilinear(input1: &Tensor, input2: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let shapes = [input1, input2, weight].map(Tensor::shape);
        let [[batch @ .., first], [other_batch @ .., second], [outputs, rows, columns]] = shapes else {
            bail!(Runtime, "the inputs need a dimension and the weight three, but the shapes are {shapes:?}");
        };
        let fits =
            Dim::require_all_eq(batch, other_batch) && first.require_eq(rows) && second.require_eq(columns);
        ensure!(
            fits,
            Runtime,
            "the inputs and the weight must have shapes [*, m], [*, n] and [o, m, n], not {shapes:?}"
        );
        if let Some(bias) = bias.map(Tensor::shape) {
            ensure!(
                Dim::require_all_eq(bias, &shapes[2][..1]),
                Runtime,
                "the bias must have shape [{outputs}], not {bias:?}"
            );
        }
        let halfway = input2.linear(&weight.flatten_with(0, 1)?)?.unflatten(-1, &shapes[2][..2])?;
        Product::TRANSPOSED.of(&input1.unsqueeze(-2)?, &halfway, bias)?.squeeze_with(Some(&[-2]))
    }
}
