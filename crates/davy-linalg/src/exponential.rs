//! The matrix exponential, by scaling, a Padé approximant and squaring.

use faer::{Accum, Conj, MatMut, MatRef};

use crate::lu::{lu, lu_solve};
use crate::matrix::{Matrix, Number, multiply, subtract_multiple};
use crate::{Result, zeros};

const DEGREE: usize = 13;
/// Up to this 1-norm, the approximant is exact to the last bit (Higham, 2005).
const REACH: f64 = 5.37;

pub fn exponential<T: Number>(mut matrix: Matrix<T>) -> Result<()> {
    let n = matrix.rows;
    let sums = matrix.each_column().map(|column| column.iter().map(|x| x.abs()).sum::<f64>());
    let (norm, a) = (sums.fold(0.0, f64::max), matrix.data);
    if n == 1 {
        a[0] = a[0].exp();
        return Ok(());
    }
    if !norm.is_finite() || a.iter().any(|x| x.is_nan()) {
        a.fill(T::of(f64::NAN));
        return Ok(());
    }
    let squarings = (norm / REACH).log2().ceil().max(0.0) as i32;
    a.iter_mut().for_each(|x| *x = x.times(0.5f64.powi(squarings)));

    let product = |left: &[T], right: &[T]| -> Result<Vec<T>> {
        let mut out = zeros(n * n)?;
        let [left, right] = [left, right].map(|data| MatRef::from_column_major_slice(data, n, n));
        multiply(MatMut::from_column_major_slice_mut(&mut out, n, n), Accum::Replace, left, Conj::No, right);
        Ok(out)
    };
    let mut coefficients = [1.0; DEGREE + 1];
    for k in 0..DEGREE {
        coefficients[k + 1] = coefficients[k] * (DEGREE - k) as f64 / ((k + 1) * (2 * DEGREE - k)) as f64;
    }
    let second = product(a, a)?;
    let fourth = product(&second, &second)?;
    let sixth = product(&fourth, &second)?;
    // The polynomial in the square of `a` that has every other coefficient, from `first` on.
    let alternate = |first: usize| -> Result<Vec<T>> {
        let add_powers = |sum: &mut [T], first: usize| {
            for (power, k) in [&second, &fourth, &sixth].into_iter().zip((first..).step_by(2)) {
                subtract_multiple(sum, power, T::of(-coefficients[k]));
            }
        };
        let mut high = zeros(n * n)?;
        add_powers(&mut high, first + 8);
        let mut sum = product(&sixth, &high)?;
        add_powers(&mut sum, first + 2);
        sum.iter_mut().step_by(n + 1).for_each(|x| *x += T::of(coefficients[first]));
        Ok(sum)
    };
    let (mut denominator, odd) = (alternate(0)?, product(a, &alternate(1)?)?);
    for ((numerator, even), &odd) in a.iter_mut().zip(&mut denominator).zip(&odd) {
        (*numerator, *even) = (*even + odd, *even - odd);
    }
    let swaps = lu(Matrix { data: &mut denominator, rows: n, columns: n });
    let factors = Matrix { data: &mut denominator, rows: n, columns: n };
    lu_solve(factors, &swaps, Matrix { data: a, rows: n, columns: n }, false);
    for _ in 0..squarings {
        let square = product(a, a)?;
        a.copy_from_slice(&square);
    }
    Ok(())
}
