//! Random tensors. The same seed gives PyTorch's CPU stream.

mod draw;
mod dropout;
mod sample;
mod spans;
mod stablehlo;

use davy_core::prelude::*;

use self::draw::{Distribution, draw};
pub use self::dropout::DropoutOps;
pub use self::sample::SampleOps;
use crate::{ExtremeOps, SortOps};

fn integer(options: Options) -> Options {
    options.or_dtype(DType::Int64)
}

/// `mean + std * z`, through which the gradient is zero. The result has the type of `like`.
fn normal_around(
    mean: Operand,
    std: Operand,
    like: &Tensor,
    generator: Option<&Generator>,
) -> Result<Tensor> {
    let shape = broadcast_shapes(like.shape(), std.tensor().map_or(&[], Tensor::shape))?;
    let standard = like.new_zeros(&shape)?;
    ensure!(!std.dtype().is_complex(), Runtime, "std must be real, not {}", std.dtype());
    std.scalar().map(|std| draw::check_std(std.to())).transpose()?;
    draw(&standard, Distribution::Normal { mean: 0.0, std: 1.0 }, std.tensor(), generator)?;
    pointwise!(#[key = "scale_and_shift"] normal(z, mean, std) -> Promoted { real | complex => z * std + mean } backward(grad, result) {})
        .apply(Dest::InPlace, [(&standard).into(), mean, std])
}

/// Random tensors. Each op draws from `generator`, or else from [`Generator::global`].
#[ops]
impl RandomOps for Tensor {
    /// Fills this tensor with numbers spread evenly from `from` up to, but not including, `to`.
    #[op(method)]
    fn uniform_(
        &self,
        #[default(0.0)] from: f64,
        #[default(1.0)] to: f64,
        #[keyword] generator: Option<&Generator>,
    ) -> Result<Tensor> {
        draw(self, Distribution::Uniform { from, to }, None, generator)
    }

    /// Fills this tensor with normally distributed numbers.
    #[op(method)]
    fn normal_(
        &self,
        #[default(0.0)] mean: f64,
        #[default(1.0)] std: f64,
        #[keyword] generator: Option<&Generator>,
    ) -> Result<Tensor> {
        draw(self, Distribution::Normal { mean, std }, None, generator)
    }

    /// Fills this tensor with exponentially distributed numbers whose mean is `1 / lambd`.
    #[op(method)]
    fn exponential_(
        &self,
        #[default(1.0)] lambd: f64,
        #[keyword] generator: Option<&Generator>,
    ) -> Result<Tensor> {
        draw(self, Distribution::Exponential { rate: lambd }, None, generator)
    }

    /// Fills this tensor with Cauchy numbers, half of which lie within `sigma` of `median`.
    #[op(method)]
    fn cauchy_(
        &self,
        #[default(0.0)] median: f64,
        #[default(1.0)] sigma: f64,
        #[keyword] generator: Option<&Generator>,
    ) -> Result<Tensor> {
        draw(self, Distribution::Cauchy { median, sigma }, None, generator)
    }

    /// Fills this tensor with numbers whose logarithms are normally distributed.
    #[op(method)]
    fn log_normal_(
        &self,
        #[default(1.0)] mean: f64,
        #[default(2.0)] std: f64,
        #[keyword] generator: Option<&Generator>,
    ) -> Result<Tensor> {
        draw(self, Distribution::LogNormal { mean, std }, None, generator)
    }

    /// Fills this tensor with the numbers of trials until one succeeds, each with probability `p`.
    #[op(method)]
    fn geometric_(&self, p: f64, #[keyword] generator: Option<&Generator>) -> Result<Tensor> {
        draw(self, Distribution::Geometric { p }, None, generator)
    }

    /// Sets each element to one with its probability in `p`, and otherwise to zero.
    #[op(method, name = "bernoulli_")]
    fn bernoulli_each_(&self, p: &Tensor, #[keyword] generator: Option<&Generator>) -> Result<Tensor> {
        draw(self, Distribution::BernoulliEach, Some(p), generator)
    }

    /// Sets each element to one with probability `p`, and otherwise to zero.
    #[op(method)]
    fn bernoulli_(&self, #[default(0.5)] p: f64, #[keyword] generator: Option<&Generator>) -> Result<Tensor> {
        draw(self, Distribution::Bernoulli { p, hit: 1.0 }, None, generator)
    }

    /// Fills this tensor with integers from zero up to the last that its type holds exactly.
    #[op(method)]
    fn random_(&self, #[keyword] generator: Option<&Generator>) -> Result<Tensor> {
        draw(self, Distribution::Integers(spans::natural(self.dtype())?), None, generator)
    }

    /// Fills this tensor with integers from zero up to, but not including, `to`.
    #[op(method, name = "random_")]
    fn random_below_(&self, to: i64, #[keyword] generator: Option<&Generator>) -> Result<Tensor> {
        self.random_between_with_(0, Some(to), generator)
    }

    /// Fills this tensor with integers from `from` up to, but not including, `to`. If that is `None`,
    /// they go up to the last that the type holds exactly.
    #[op(method, name = "random_")]
    fn random_between_(
        &self,
        from: i64,
        #[required] to: Option<i64>,
        #[keyword] generator: Option<&Generator>,
    ) -> Result<Tensor> {
        draw(self, Distribution::Integers(spans::between(self.dtype(), from, to)?), None, generator)
    }

    /// Numbers spread evenly from zero up to, but not including, one.
    #[op(function, out)]
    fn rand(size: &[Dim], #[keyword] generator: Option<&Generator>, options: Options) -> Result<Tensor> {
        Tensor::zeros_with(size, options)?.uniform_with_(0.0, 1.0, generator)
    }

    /// Numbers from the standard normal distribution.
    #[op(function, out)]
    fn randn(size: &[Dim], #[keyword] generator: Option<&Generator>, options: Options) -> Result<Tensor> {
        Tensor::zeros_with(size, options)?.normal_with_(0.0, 1.0, generator)
    }

    /// Integers from `low` up to, but not including, `high`.
    #[op(function, out)]
    fn randint(
        low: i64,
        high: i64,
        size: &[Dim],
        #[keyword] generator: Option<&Generator>,
        options: Options,
    ) -> Result<Tensor> {
        Tensor::zeros_with(size, integer(options))?.random_between_with_(low, Some(high), generator)
    }

    /// Integers from zero up to, but not including, `high`.
    #[op(function, out, hidden, name = "randint")]
    fn randint_below(
        high: i64,
        size: &[Dim],
        #[keyword] generator: Option<&Generator>,
        options: Options,
    ) -> Result<Tensor> {
        Tensor::randint_with(0, high, size, generator, options)
    }

    /// The integers from zero up to, but not including, `n`, in random order.
    #[op(function, out)]
    fn randperm(n: Dim, #[keyword] generator: Option<&Generator>, options: Options) -> Result<Tensor> {
        draw(&Tensor::zeros_with(&[n], integer(options))?, Distribution::Permutation, None, generator)
    }

    /// As `rand`, shaped like this tensor.
    #[op(function)]
    fn rand_like(
        &self,
        #[keyword] generator: Option<&Generator>,
        options: Options,
        memory_format: Option<MemoryFormat>,
    ) -> Result<Tensor> {
        self.zeros_like_with(options, memory_format)?.uniform_with_(0.0, 1.0, generator)
    }

    /// As `randn`, shaped like this tensor.
    #[op(function)]
    fn randn_like(
        &self,
        #[keyword] generator: Option<&Generator>,
        options: Options,
        memory_format: Option<MemoryFormat>,
    ) -> Result<Tensor> {
        self.zeros_like_with(options, memory_format)?.normal_with_(0.0, 1.0, generator)
    }

    /// Integers from `low` up to, but not including, `high`, shaped like this tensor.
    #[op(function)]
    fn randint_like(
        &self,
        low: i64,
        high: i64,
        #[keyword] generator: Option<&Generator>,
        options: Options,
        memory_format: Option<MemoryFormat>,
    ) -> Result<Tensor> {
        self.zeros_like_with(options, memory_format)?.random_between_with_(low, Some(high), generator)
    }

    /// Integers from zero up to, but not including, `high`, shaped like this tensor.
    #[op(function, hidden, name = "randint_like")]
    fn randint_below_like(
        &self,
        high: i64,
        #[keyword] generator: Option<&Generator>,
        options: Options,
        memory_format: Option<MemoryFormat>,
    ) -> Result<Tensor> {
        self.randint_like_with(0, high, generator, options, memory_format)
    }

    /// Normally distributed numbers, each with its own mean and perhaps its own deviation.
    #[op(function, out, hidden, name = "normal")]
    fn normal_with_means(
        mean: &Tensor,
        #[default(1.0)] std: Operand,
        #[keyword] generator: Option<&Generator>,
    ) -> Result<Tensor> {
        normal_around(mean.into(), std, mean, generator)
    }

    /// Normally distributed numbers, each with its own deviation.
    #[op(function, out, hidden, name = "normal")]
    fn normal_with_deviations(
        mean: f64,
        std: &Tensor,
        #[keyword] generator: Option<&Generator>,
    ) -> Result<Tensor> {
        normal_around(mean.into(), std.into(), std, generator)
    }

    /// Normally distributed numbers.
    #[op(function, out)]
    fn normal(
        mean: f64,
        std: f64,
        size: &[Dim],
        #[keyword] generator: Option<&Generator>,
        options: Options,
    ) -> Result<Tensor> {
        Tensor::zeros_with(size, options)?.normal_with_(mean, std, generator)
    }

    /// Ones with the probabilities that this tensor holds, and otherwise zeros.
    #[op(function, method, out)]
    fn bernoulli(&self, #[keyword] generator: Option<&Generator>) -> Result<Tensor> {
        self.new_zeros(self.shape())?.bernoulli_each_with_(self, generator)
    }

    /// Ones with probability `p`, and otherwise zeros, shaped like this tensor.
    #[op(function, method, hidden, name = "bernoulli")]
    fn bernoulli_like(&self, p: f64, #[keyword] generator: Option<&Generator>) -> Result<Tensor> {
        self.new_zeros(self.shape())?.bernoulli_with_(p, generator)
    }

    /// Draws `num_samples` indices from each row, in proportion to the weights that the row holds.
    #[op(function, method, exact_out)]
    fn multinomial(
        &self,
        num_samples: i64,
        #[default(false)] replacement: bool,
        #[keyword] generator: Option<&Generator>,
    ) -> Result<Tensor> {
        let (weights, shape) = (self.detach(), self.shape());
        ensure!(
            matches!(self.dim(), 1 | 2),
            Runtime,
            "the weights must have 1 or 2 dimensions, not shape {shape:?}"
        );
        ensure!(self.dtype().is_float(), Runtime, "the weights must be floats, not {}", self.dtype());
        ensure!(num_samples > 0, Runtime, "num_samples must be positive, not {num_samples}");
        let categories = self.size(-1)?;
        ensure!(categories.require_ge(1), Runtime, "weights of shape {shape:?} have no category to draw");
        ensure!(
            replacement || categories.require_ge(num_samples),
            Runtime,
            "{num_samples} samples cannot be drawn from {categories} categories without replacement"
        );
        if replacement && num_samples > 1 {
            let shape: Shape = shape[..self.dim() - 1].iter().cloned().chain([num_samples.into()]).collect();
            let indices = self.new_zeros_with(&shape, DType::Int64.into())?;
            return draw(&indices, Distribution::Categorical, Some(&weights), generator);
        }
        // Each category waits an exponential time at the rate of its weight, and the quickest win.
        let waits =
            draw(&weights.zeros_like()?, Distribution::Exponential { rate: 1.0 }, Some(&weights), generator)?;
        let speeds = weights.div(&waits)?;
        if num_samples == 1 { speeds.argmax_with(Some(-1), true) } else { Ok(speeds.topk(num_samples)?.1) }
    }
}
