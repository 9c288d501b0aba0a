"""Datasets, samplers, collation and the loader's order, against PyTorch."""

import collections
import inspect
import itertools
import random
import types
import warnings

import numpy as np
import pytest
import torch
import torch.utils.data
from oracle import check

import davy
import davy.utils.data

pytestmark = pytest.mark.filterwarnings("ignore:.*(workers|worker processes|fork)")

Pair = collections.namedtuple("Pair", "left right")


def plain(value):
    if isinstance(value, torch.Tensor | davy.Tensor):
        return str(value.dtype).split(".")[1], tuple(value.shape), value.tolist()
    if isinstance(value, collections.abc.Mapping):
        return type(value), [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return type(value), [plain(item) for item in value]
    return type(value), value.tolist() if isinstance(value, np.ndarray) else value


def agree(program):
    """The results, or the classes of the errors, and the random numbers that come next."""

    def outcome(torch):
        torch.manual_seed(3)
        try:
            return plain(program(torch, torch.utils.data)), torch.rand(1).item()
        except (ValueError, TypeError, IndexError, RuntimeError, AssertionError) as error:
            return error

    ours, theirs = outcome(davy), outcome(torch)
    if isinstance(theirs, Exception):
        assert type(ours) is type(theirs), (ours, theirs)
    else:
        assert ours == theirs
    return ours


class Noisy:
    """Draws from every generator that a worker seeds."""

    def __init__(self, torch, in_workers):
        self.torch, self.in_workers = torch, in_workers

    def __len__(self):
        return 11

    def __getitem__(self, index):
        sample = [index, self.torch.rand(2)]
        if self.in_workers:
            info = self.torch.utils.data.get_worker_info()
            sample += [random.random(), np.random.rand(), info.id, info.seed, info.num_workers]
        return sample


def stream(data, lengths):
    class Stream(data.IterableDataset):
        def __iter__(self):
            number = info.id if (info := data.get_worker_info()) else 0
            return iter(range(100 * number, 100 * number + lengths[number]))

    return Stream()


class Eager:
    """Draws when it is started, and as it goes."""

    def __init__(self, torch):
        self.torch = torch

    def __iter__(self):
        return ([index, int(self.torch.randint(11, ()))] for index in self.torch.randperm(11).tolist())


LOADERS = {
    "plain": lambda torch, data: {"batch_size": 3},
    "shuffled": lambda torch, data: {"batch_size": 4, "shuffle": True, "drop_last": True},
    "unbatched": lambda torch, data: {"batch_size": None, "shuffle": True},
    "generator": lambda torch, data: {"shuffle": True, "generator": torch.Generator().manual_seed(1)},
    "batch sampler": lambda torch, data: {"batch_sampler": Eager(torch), "collate_fn": tuple},
}


@pytest.mark.parametrize("options", LOADERS)
@pytest.mark.parametrize(
    "workers",
    [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True, "prefetch_factor": 1}],
    ids=str,
)
def test_batches_and_random_numbers_are_pytorchs(options, workers):
    def program(torch, data):
        loader = data.DataLoader(Noisy(torch, bool(workers)), **LOADERS[options](torch, data), **workers)
        return [next(iter(loader)), [(batch, torch.rand(1)) for batch in loader], list(loader)]

    assert not isinstance(agree(program), Exception)


@pytest.mark.parametrize(
    "options", [{"batch_size": 2}, {"batch_size": 2, "drop_last": True}, {"batch_size": None}], ids=str
)
@pytest.mark.parametrize("workers", [{}, {"num_workers": 3, "persistent_workers": True}], ids=str)
def test_streams_of_unequal_length_interleave_as_in_pytorch(options, workers):
    def program(torch, data):
        loader = data.DataLoader(stream(data, [3, 0, 9]), **options, **workers)
        return [list(loader), next(iter(loader)), list(loader)]

    assert not isinstance(agree(program), Exception)


SAMPLERS = [
    lambda data, g: data.RandomSampler(range(7), generator=g),
    lambda data, g: data.RandomSampler(range(7), num_samples=17, generator=g),
    lambda data, g: data.RandomSampler(range(7), True, 70, g),
    lambda data, g: data.SubsetRandomSampler([5, 8, 13, 21], g),
    lambda data, g: data.WeightedRandomSampler([0.1, 3, 0, 1], 9, generator=g),
    lambda data, g: data.WeightedRandomSampler([0.1, 3, 2, 1], 3, False, g),
    lambda data, g: data.BatchSampler(data.RandomSampler(range(7), generator=g), 3, True),
    lambda data, g: data.BatchSampler(data.SequentialSampler(range(7)), 3, False),
]


@pytest.mark.parametrize("make", SAMPLERS)
@pytest.mark.parametrize("seeded", [False, True])
def test_samplers(make, seeded):
    def program(torch, data):
        sampler = make(data, torch.Generator().manual_seed(5) if seeded else None)
        return [len(sampler), list(sampler), list(sampler), sorted(vars(sampler))]

    assert not isinstance(agree(program), Exception)


def test_distributed_shares():
    def program(torch, data):
        shares = []
        for size, shuffle, drop_last, rank in np.ndindex(8, 2, 2, 3):
            sampler = data.distributed.DistributedSampler(range(size), 3, rank, shuffle, 4, drop_last)
            sampler.set_epoch(2)
            shares.append([len(sampler), list(sampler)])
        return shares

    assert not isinstance(agree(program), Exception)


class Batched(list):
    def __getitems__(self, indices):
        return [-self[index] for index in indices]


def loaded(data, dataset):
    return list(data.DataLoader(dataset, 2))


WORKING = [
    lambda t, d: [part.indices for part in d.random_split(range(11), [0.5, 0.3, 0.2])],
    lambda t, d: [list(part) for part in d.random_split(range(5, 9), [1, 3], t.Generator().manual_seed(1))],
    lambda t, d: loaded(
        d, d.TensorDataset(t.randn(3, 2), t.arange(3)) + d.TensorDataset(t.ones(1, 2), t.arange(1))
    ),
    lambda t, d: [d.ConcatDataset([[], [1, 2], [], [3]])[index] for index in range(-3, 3)],
    lambda t, d: loaded(d, stream(d, [3]) + stream(d, [2])),
    lambda t, d: loaded(d, d.Subset(Batched([1, 2, 3]), [2, 0, 1])),
    lambda t, d: d.Subset(t.arange(4), [3, 1, 0])[[2, 0]],
    lambda t, d: [
        loaded(d, d.StackDataset(Batched([1, 2, 3]), "abc")),
        loaded(d, d.StackDataset(x=[1.5], y=[True])),
    ],
    lambda t, d: d.default_collate(
        [Pair(np.ones(2, np.int8), {"a": (np.float32(1), b"x"), "b": range(2)})] * 2
    ),
    lambda t, d: d.default_collate(
        [collections.OrderedDict(a=collections.deque([1, "s"]), b=np.bool_(1))] * 3
    ),
    lambda t, d: d.default_collate([types.MappingProxyType({"a": np.float64(0.1), "b": np.str_("s")})]),
    lambda t, d: d.default_convert(
        (1, Pair(np.ones(1), np.array(["a"])), {"k": [np.int8(1), None]}, "s", range(2))
    ),
    lambda t, d: [
        len(d.DataLoader(range(7), size, drop_last=drop))
        for size, drop in [(2, True), (2, False), (None, False)]
    ],
    lambda t, d: sorted(vars(d.DataLoader(range(3)))),
    lambda t, d: [
        (p.name, p.default, p.kind) for p in inspect.signature(d.DataLoader.__init__).parameters.values()
    ],
]

REFUSED = [
    lambda t, d: d.default_collate([None]),
    lambda t, d: d.default_collate([[1], [1, 2]]),
    lambda t, d: d.default_collate([t.ones(1), t.ones(2)]),
    lambda t, d: d.default_collate([np.array(["a"])]),
    lambda t, d: d.random_split(range(3), [1, 1]),
    lambda t, d: d.ConcatDataset([]),
    lambda t, d: d.ConcatDataset([[1]])[-2],
    lambda t, d: d.ConcatDataset([[1]])[1],
    lambda t, d: d.TensorDataset(t.ones(1), t.ones(2)),
    lambda t, d: d.StackDataset([1], [1, 2]),
    lambda t, d: d.StackDataset([1], b=[1]),
    lambda t, d: list(d.ChainDataset([[1]])),
    lambda t, d: d.RandomSampler([1], replacement=1),
    lambda t, d: d.WeightedRandomSampler([[1]], 1),
    lambda t, d: d.DistributedSampler([1]),
    lambda t, d: d.DistributedSampler([1], 2, 2),
    lambda t, d: d.DataLoader([], shuffle=True),
    lambda t, d: d.DataLoader([1], 0),
    lambda t, d: d.DataLoader([1], None, drop_last=True),
    lambda t, d: d.DataLoader([1], shuffle=True, sampler=[0]),
    lambda t, d: d.DataLoader([1], 2, batch_sampler=[[0]]),
    lambda t, d: d.DataLoader([1], prefetch_factor=2),
    lambda t, d: d.DataLoader([1], persistent_workers=True),
    lambda t, d: d.DataLoader([1], num_workers=1, multiprocessing_context="clone"),
    lambda t, d: d.DataLoader([1], num_workers=1, multiprocessing_context=3),
    lambda t, d: iter(d.DataLoader([1], timeout=1)),
    lambda t, d: d.DataLoader(stream(d, [1]), shuffle=True),
    lambda t, d: len(d.DataLoader(stream(d, [1]))),
    lambda t, d: setattr(d.DataLoader([1]), "batch_size", 2),
]


@pytest.mark.parametrize("program", WORKING + REFUSED)
def test_datasets_collation_and_arguments(program):
    assert isinstance(agree(program), Exception) == (program in REFUSED)


def test_a_subclass_of_subset_is_not_bypassed():
    class Doubled(davy.utils.data.Subset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    assert next(iter(davy.utils.data.DataLoader(Doubled([1, 2, 3], [2, 0]), 2))).tolist() == [6, 2]


def test_pinning_without_an_accelerator_only_warns():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [batch.item() for batch in davy.utils.data.DataLoader([4], pin_memory=True)] == [4]
    assert [(each.filename, "pin_memory" in str(each.message)) for each in caught] == [(__file__, True)]


def test_a_dataset_that_is_its_own_iterator_is_started_once():
    def program(lib):
        class Counting(lib.utils.data.IterableDataset):
            def __iter__(self):
                self.numbers = iter(range(5))
                return self

            def __next__(self):
                return next(self.numbers)

        return list(itertools.islice(lib.utils.data.DataLoader(Counting(), batch_size=2), 9))

    check(program)
