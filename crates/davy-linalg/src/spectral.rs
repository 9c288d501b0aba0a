//! Singular values and eigenvalues. `faer` sees only finite matrices whose largest element is near one.

use faer::diag::DiagMut;
use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::reborrow::IntoConst;
use faer::{Accum, ColRef, Conj, MatRef, Par};
use num_complex::Complex64;

use crate::matrix::{Matrix, Number, multiply};
use crate::{Failure, Result, zeros};

/// Balancing stops after this many passes, though it could gain more.
const BALANCING_PASSES: usize = 50;
/// Eigenvectors are refused if an element of `A V - V L` exceeds this times the number of rows.
const RESIDUAL_PER_ROW: f64 = 1e-11;

/// Divides by a power of two near the largest element, and returns that.
fn normalise<T: Number>(a: &mut [T]) -> Result<f64> {
    if !a.iter().all(|x| x.is_finite()) {
        return Err(Failure::NotFinite);
    }
    let largest = a.iter().fold(0f64, |largest, x| largest.max(x.re().abs()).max(x.im().abs()));
    let scale = largest.log2().round().clamp(-1000.0, 1000.0).exp2();
    a.iter_mut().for_each(|x| *x = x.times(scale.recip()));
    Ok(scale)
}

fn restore<T: Number>(values: &mut [T], scale: f64) -> Result<()> {
    let converged = values.iter().all(|x| x.is_finite());
    values.iter_mut().for_each(|x| *x = x.times(scale));
    if converged { Ok(()) } else { Err(Failure::NoConvergence) }
}

fn workspace(needed: StackReq) -> Result<MemBuffer> {
    MemBuffer::try_new(needed).map_err(|_| Failure::OutOfMemory(needed.size_bytes()))
}

fn wanted(vectors: bool) -> ComputeEigenvectors {
    if vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No }
}

/// Multiplies a complex vector by the phase that makes one element real, as LAPACK leaves it.
fn make_real_at<T: Number>(vector: &mut [T], index: usize) {
    let element = vector[index];
    if element.im() != 0.0 {
        let phase = element.conj().over(T::of(element.abs()));
        vector.iter_mut().for_each(|x| *x *= phase);
        vector[index] = T::of(element.abs());
    }
}

pub fn svd<T: Number>(mut a: Matrix<T>, values: &mut [T], mut vectors: Option<[Matrix<T>; 2]>) -> Result<()> {
    if values.is_empty() {
        for matrix in vectors.iter_mut().flatten() {
            matrix.data.fill(T::default());
            matrix.each_column().enumerate().for_each(|(j, column)| column[j] = T::of(1.0));
        }
        return Ok(());
    }
    let scale = normalise(a.data)?;
    let kind = match &vectors {
        None => ComputeSvdVectors::No,
        Some([u, vh]) if u.columns == vh.rows => ComputeSvdVectors::Thin,
        Some(_) => ComputeSvdVectors::Full,
    };
    let mut space =
        workspace(svd::svd_scratch::<T>(a.rows, a.columns, kind, kind, Par::Seq, Default::default()))?;
    let columns = vectors.as_ref().map_or(0, |[_, vh]| vh.rows);
    let mut v = Matrix { data: &mut zeros(a.columns * columns)?, rows: a.columns, columns };
    let (left, right) = vectors.as_mut().map(|[u, _]| (u.view(), v.view())).unzip();
    let (diagonal, stack) = (DiagMut::from_slice_mut(values), MemStack::new(&mut space));
    svd::svd(a.view().into_const(), diagonal, left, right, Par::Seq, stack, Default::default())
        .map_err(|_| Failure::NoConvergence)?;
    if let Some([_, mut vh]) = vectors {
        for (j, column) in vh.each_column().enumerate() {
            column.iter_mut().enumerate().for_each(|(i, x)| *x = v.data[j + i * v.rows].conj());
        }
    }
    restore(values, scale)
}

pub fn eigh<T: Number>(mut a: Matrix<T>, values: &mut [T], mut vectors: Option<Matrix<T>>) -> Result<()> {
    if values.is_empty() {
        return Ok(());
    }
    a.clear_above_diagonal();
    a.each_column().enumerate().for_each(|(j, column)| column[j] = T::of(column[j].re()));
    let (scale, kind) = (normalise(a.data)?, wanted(vectors.is_some()));
    let mut space =
        workspace(evd::self_adjoint_evd_scratch::<T>(a.rows, kind, Par::Seq, Default::default()))?;
    let (diagonal, stack) = (DiagMut::from_slice_mut(values), MemStack::new(&mut space));
    let right = vectors.as_mut().map(Matrix::view);
    evd::self_adjoint_evd(a.view().into_const(), diagonal, right, Par::Seq, stack, Default::default())
        .map_err(|_| Failure::NoConvergence)?;
    vectors.iter_mut().flat_map(Matrix::each_column).for_each(|vector| make_real_at(vector, 0));
    restore(values, scale)
}

/// Turns `a` into `inverse(D) a D`, whose rows are about as long as its columns, and returns `D`. The
/// eigenvalues stay, and those of a badly scaled matrix come out far more exact.
fn balance(a: &mut [Complex64], n: usize) -> Vec<f64> {
    let mut scales = vec![1.0; n];
    for _ in 0..BALANCING_PASSES {
        let mut changed = false;
        for (k, scale) in scales.iter_mut().enumerate() {
            let column = (0..n).map(|i| a[i + k * n].norm_sqr()).sum::<f64>().sqrt();
            let row = (0..n).map(|j| a[k + j * n].norm_sqr()).sum::<f64>().sqrt();
            let factor = ((row / column).log2() / 2.0).round().exp2();
            if column * factor + row / factor < 0.95 * (column + row)
                && (*scale * factor).log2().abs() < 400.0
            {
                (0..n).for_each(|i| a[i + k * n] *= factor);
                (0..n).for_each(|j| a[k + j * n] /= factor);
                (*scale, changed) = (*scale * factor, true);
            }
        }
        if !changed {
            break;
        }
    }
    scales
}

/// Real arithmetic keeps real eigenvalues real, and pairs exactly conjugate.
fn real_eig(
    a: &[Complex64],
    values: &mut [Complex64],
    vectors: Option<&mut Matrix<Complex64>>,
) -> Result<()> {
    let (n, kind) = (values.len(), wanted(vectors.is_some()));
    let mut real = Matrix { data: &mut zeros(n * n)?, rows: n, columns: n };
    real.data.iter_mut().zip(a).for_each(|(real, x)| *real = x.re);
    let columns = if vectors.is_some() { n } else { 0 };
    let mut packed = Matrix { data: &mut zeros(n * columns)?, rows: n, columns };
    let (mut re, mut im) = (vec![0.0; n], vec![0.0; n]);
    let mut space = workspace(evd::evd_scratch::<f64>(n, wanted(false), kind, Par::Seq, Default::default()))?;
    evd::evd_real(
        real.view().into_const(),
        DiagMut::from_slice_mut(&mut re),
        DiagMut::from_slice_mut(&mut im),
        None,
        vectors.is_some().then(|| packed.view()),
        Par::Seq,
        MemStack::new(&mut space),
        Default::default(),
    )
    .map_err(|_| Failure::NoConvergence)?;
    values.iter_mut().enumerate().for_each(|(k, value)| *value = Complex64::new(re[k], im[k]));
    let (Some(vectors), mut k) = (vectors, 0) else { return Ok(()) };
    while k < n {
        // The two columns of a pair hold the real and the imaginary part of the first vector.
        let is_pair = im[k] != 0.0 && k + 1 < n;
        for at in k * n..(k + 1) * n {
            vectors.data[at] =
                Complex64::new(packed.data[at], if is_pair { packed.data[at + n] } else { 0.0 });
            if is_pair {
                vectors.data[at + n] = vectors.data[at].conj();
            }
        }
        k += 1 + usize::from(is_pair);
    }
    Ok(())
}

/// Solves the eigenproblem of a copy of `original`.
fn attempt_eig(
    original: &[Complex64],
    balanced: bool,
    is_real: bool,
    values: &mut [Complex64],
    mut vectors: Option<&mut Matrix<Complex64>>,
) -> Result<()> {
    let n = values.len();
    let mut a = Matrix { data: &mut zeros(n * n)?, rows: n, columns: n };
    a.data.copy_from_slice(original);
    let scales = if balanced { balance(a.data, n) } else { vec![1.0; n] };
    if is_real {
        real_eig(a.data, values, vectors.as_deref_mut())?;
    } else {
        let kind = wanted(vectors.is_some());
        let needed = evd::evd_scratch::<Complex64>(n, wanted(false), kind, Par::Seq, Default::default());
        let (mut space, right) = (workspace(needed)?, vectors.as_deref_mut().map(Matrix::view));
        let (diagonal, stack) = (DiagMut::from_slice_mut(values), MemStack::new(&mut space));
        evd::evd_cplx(a.view().into_const(), diagonal, None, right, Par::Seq, stack, Default::default())
            .map_err(|_| Failure::NoConvergence)?;
    }
    let Some(vectors) = vectors else { return Ok(()) };
    for ((vector, residual), &value) in vectors.each_column().zip(a.each_column()).zip(&*values) {
        vector.iter_mut().zip(&scales).for_each(|(x, scale)| *x *= *scale);
        let length = ColRef::from_slice(vector).norm_l2();
        restore(vector, length.recip())?;
        let size = |i: usize| vector[i].norm_sqr();
        let largest = (0..n).fold(0, |best, i| if size(i) > size(best) { i } else { best });
        make_real_at(vector, largest);
        residual.iter_mut().zip(&*vector).for_each(|(residual, &x)| *residual = x * value);
    }
    let original = MatRef::from_column_major_slice(original, n, n);
    multiply(a.view(), Accum::Add, original, Conj::No, vectors.view().into_const());
    let limit = RESIDUAL_PER_ROW * n as f64;
    if a.data.iter().all(|x| x.l1_norm() <= limit) { Ok(()) } else { Err(Failure::NoConvergence) }
}

/// The eigenvalues of any square matrix, and its eigenvectors, each of length one with its largest element
/// real. `is_real` promises that `a` has no imaginary parts. Destroys `a`.
pub fn eig(
    a: Matrix<Complex64>,
    is_real: bool,
    values: &mut [Complex64],
    mut vectors: Option<Matrix<Complex64>>,
) -> Result<()> {
    if values.is_empty() {
        return Ok(());
    }
    let scale = normalise(a.data)?;
    // Balancing can spoil the vectors, and so can real arithmetic where pairs repeat.
    for (balanced, is_real) in [(true, is_real), (false, is_real), (false, false)] {
        match attempt_eig(a.data, balanced, is_real, values, vectors.as_mut()) {
            Err(Failure::NoConvergence) => {}
            outcome => return outcome.and_then(|()| restore(values, scale)),
        }
    }
    Err(Failure::NoConvergence)
}
