"""Times the ops and types that `ops.py` leaves out, at sizes that are not round, on davy and on PyTorch."""

from ops import at_sizes
from sweep import main

SIZES = {"small": (12, 45), "medium": (300, 387), "large": (1500, 1413)}

CASES = """
x[:, 1:] + y[:, :-1]
x[:, ::2] * 2
images * channels[:, None, None]
x.view(-1, 3) + row[:3]
x.view(-1, 3) * x.view(-1, 3)[:, :1]
positive.pow(1.7)
positive.pow(y)
10000 ** unit
x.exp2()
x.expm1()
positive.log2()
positive.log10()
positive.log1p()
x.tan()
x.atan()
x.atan2(y)
unit.asin()
unit.acos()
unit.atanh()
x.sinh()
x.cosh()
x.asinh()
x.erfc()
unit.erfinv()
chance.logit()
positive.lgamma()
positive.digamma()
x.logaddexp(y)
x.xlogy(positive)
x.hypot(y)
x.floor()
x.round()
x.sign()
x % positive
x // positive
x.isnan()
x.isfinite()
x.nan_to_num()
x.isclose(y)
F.leaky_relu(x)
F.elu(x)
F.softplus(x)
F.mish(x)
F.hardswish(x)
F.logsigmoid(x)
F.prelu(images, channels)
F.normalize(x)
F.rms_norm(x, (c,), row)
F.group_norm(images, 8, channels, channels)
F.cosine_similarity(x, y)
F.binary_cross_entropy_with_logits(x, chance)
F.binary_cross_entropy(chance, chance)
F.smooth_l1_loss(x, y)
F.kl_div(x, chance, reduction="batchmean")
x_bf16 + y_bf16
x_bf16 * row_bf16
F.silu(x_bf16)
x_bf16.sum(-1)
x_bf16.softmax(-1)
x_bf16.T.contiguous()
x_f16 + y_f16
F.gelu(x_f16)
x_f16.sum(0)
x.half()
x_f64 + y_f64
x_f64 * row_f64
x_f64 > 0
x_f64.exp()
x_f64.abs().log()
x_f64.tanh()
x_f64.sigmoid()
x_f64.sin()
x_f64.abs().sqrt()
x_f64.floor()
x_f64.sum(-1)
x_f64.softmax(-1)
x_f64.T.contiguous()
x.double()
x_f64.float()
x.long()
mask.long()
ints.int()
ints.bool()
bytes_.float()
x.byte()
ints * 3
ints // 7
ints % other_ints
ints.clamp(10, 500)
ints < other_ints
ints.sum(-1)
ints.max()
torch.where(mask, ints, 0)
int32s + int32s
int32s == 5
int32s.sum()
bytes_ + bytes_
bytes_ > 100
bytes_.max()
mask ^ other_mask
mask == other_mask
mask.logical_and(other_mask)
mask * x
mask.sum(-1)
mask.cumsum(-1)
x.amax(-1)
x.min(0)
x.argmax()
x.argmax(0)
x.std()
x.var(0)
x.norm(1)
x.norm(dim=0)
x.logsumexp(-1)
unit.prod(-1)
x.view(-1, 3).sum(-1)
x.view(-1, 3).sum(0)
x.view(-1, 3).argmax(-1)
x.view(-1, 3).softmax(-1)
x.softmax(0)
x[:, 1:].sum()
x.T.sum(-1)
images.sum((0, 2, 3))
x.count_nonzero()
flat.cumsum(0)
x.cumsum(0)
unit.cumprod(-1)
x.cummax(-1)
flat.sort().values
x.sort(0)
ints.argsort(stable=True)
flat.topk(50)
x.median(-1)
ints.unique()
ints.unique(return_inverse=True, return_counts=True)
ints.flatten().bincount()
x.histc(64)
torch.searchsorted(row.sort().values, x)
torch.isin(ints, labels[:8])
mask.nonzero()
x.masked_select(mask)
x.masked_scatter(mask, y)
target.index_put_((mask,), row[0])
x[ids, labels]
x[:, columns]
x.gather(1, labels[:, None])
x.scatter(1, picks, y)
x.index_add(0, ids, y)
x.index_copy(0, order, y)
F.one_hot(labels, c)
F.embedding_bag(ids.view(-1, 4), x)
F.embedding_bag(ids.view(-1, 4), x, mode="max")
x.flip(0)
x.flip(-1)
x.roll(3, -1)
x.repeat_interleave(2, 0)
x.repeat_interleave(2, -1)
x.tril()
torch.stack([x, y], -1)
torch.stack(x.unbind())
images.permute(0, 2, 3, 1).contiguous()
pixels.permute(0, 2, 3, 1).contiguous()
F.pad(x, (2, 3))
F.pad(images, (2, 2, 2, 2), mode="reflect")
F.pixel_shuffle(images, 2)
F.unfold(images, 3)
F.interpolate(images, scale_factor=2, mode="bilinear")
F.interpolate(pixels, scale_factor=0.6, mode="bilinear", antialias=True)
torch.eye(r, c)
torch.linspace(0, 1, r * c)
torch.outer(column[:, 0], row)
torch.randint(1000, (r, c))
torch.randperm(r * c)
torch.bernoulli(chance)
torch.multinomial(chance, 1)
target.exponential_()
torch.fft.rfft(x).real
torch.fft.fft2(x).real
torch.linalg.solve(matrix, matrix.T)
torch.linalg.inv(matrix)
torch.linalg.cholesky(definite)
torch.linalg.qr(matrix).R.abs()
torch.linalg.svdvals(matrix)
torch.linalg.eigvalsh(definite)
torch.cdist(tokens, weight)
torch.nn.utils.clip_grad_norm_(trained, 1e9)
step(torch.optim.SGD(trained, 0.01, momentum=0.9))
step(torch.optim.AdamW(trained))
step(torch.optim.RMSprop(trained))
step(torch.optim.Adagrad(trained))
step(torch.optim.Adadelta(trained))
step(torch.optim.NAdam(trained))
"""

if __name__ == "__main__":
    main(at_sizes(CASES, SIZES), __doc__)
