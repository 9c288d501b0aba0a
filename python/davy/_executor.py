"""Runs a recorded model by feeds and fetches, on several replicas, and trains it."""

from __future__ import annotations

import difflib
import inspect
import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

from davy._batches import Batches, Step
from davy._C import Tensor
from davy._creation import as_tensor
from davy._rollback import restored_on_failure
from davy.autograd import enable_grad, inference_mode
from davy.export import Dim, ExportedProgram
from davy.export._nesting import flatten
from davy.export._ragged import named_parts, ragged_among
from davy.export._record import record
from davy.nn import Module
from davy.optim import Optimizer
from davy.ragged import Ragged
from davy.ragged._ragged import cat


def _unknown(kind: str, name: object, known: Iterable[str]) -> ValueError:
    near = difflib.get_close_matches(str(name), list(known), n=5, cutoff=0.3)
    return ValueError(
        f"Executor: no {kind} is called {name!r}" + (f"; the nearest are {near}" if near else "")
    )


def _state_of(model: Module | ExportedProgram) -> list[tuple[str, Tensor, int]]:
    named = (*model.named_parameters(), *model.named_buffers())
    return [(name, tensor, tensor._storage_id()) for name, tensor in named]


def _detached(value: Any) -> Any:
    return (value if isinstance(value, Ragged) else as_tensor(value)).detach()


def _tensors_in(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for name, value in named:
        yield from named_parts(name, value) if isinstance(value, Ragged) else [(name, value)]


def _record(
    model: Module, feed: Mapping[str, Any], dynamic: Mapping[str, Any], loss: str | None
) -> ExportedProgram:
    def step(**inputs: Tensor) -> Any:
        result = model(**inputs)
        if loss is not None:
            tensors: list[tuple[str, Tensor]] = []
            flatten(result, "output", tensors)
            results = {name.removeprefix("output."): tensor for name, tensor in tensors}
            if (value := results.get(loss.removeprefix("output."))) is None:
                raise ValueError(
                    f"Executor: the loss must be one of the results {list(results)}, not {loss!r}"
                )
            if value.shape != ():
                raise ValueError(f"Executor: the loss must be one number, but has shape {value.shape}")
            value.backward()
        return result

    examples = {name: _detached(value) for name, value in feed.items()}
    arguments = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in examples]
    step.__signature__ = inspect.Signature(arguments)  # type: ignore[attr-defined]
    shapes = {name: {0: Dim("batch")} for name, x in examples.items() if isinstance(x, Ragged) or x.ndim}
    with enable_grad():
        return record(step, (), examples, {**shapes, **dynamic}, module=model)


class Executor:
    """Records `model(**example_feed)` once, and runs it on batches of any size.

    Each batch is shared out among `replicas`, which run side by side. With an `optimizer`, each run also
    takes a step on the result called `loss`. `data` gives the batches of runs that have no feed.
    The first dimension of each input is `Dim("batch")`, unless `dynamic_shapes` has an entry for that input.
    An `ExportedProgram` can take the model's place, but cannot be trained.
    """

    __module__ = "davy"

    def __init__(
        self,
        model: Module | ExportedProgram,
        example_feed: Mapping[str, Any] | None = None,
        *,
        replicas: int = 1,
        optimizer: Optimizer | None = None,
        loss: str = "loss",
        data: Iterable[Any] | None = None,
        dynamic_shapes: Mapping[str, Any] | None = None,
    ) -> None:
        if not 1 <= operator.index(replicas) <= 1024:
            raise ValueError(f"Executor: replicas must be from 1 to 1024, not {replicas}")
        if isinstance(model, ExportedProgram):
            if not (example_feed is None and optimizer is None and dynamic_shapes is None):
                raise ValueError(
                    "Executor: example_feed, optimizer and dynamic_shapes need the module itself"
                )
            self._exported = model
        elif isinstance(model, Module) and isinstance(example_feed, Mapping):
            self._exported = _record(
                model, example_feed, dynamic_shapes or {}, None if optimizer is None else loss
            )
        else:
            raise TypeError(
                "Executor: expected a module and a dict of example inputs, or an ExportedProgram, "
                f"not {type(model).__name__} and {type(example_feed).__name__}"
            )
        graph = self._exported._program
        if replicas > 1 and not graph.has_batch():
            raise ValueError(
                "Executor: replicas need an input whose first dimension is dynamic, and is the batch: "
                "the Dim called 'batch' or, if there is none, the only Dim that comes first in any input"
            )
        self._replicas, self._optimizer, self._batches = replicas, optimizer, Batches(data)
        self._inputs, self._turn = graph.input_names(), threading.RLock()
        names = graph.value_names()
        results = {name.removeprefix("output."): name for name in names if name.startswith("output.")}
        self._names = {name: name for name in names} | results | {name: name for name in self._inputs}
        self._ragged = ragged_among(self._names)
        self._model = model if isinstance(model, Module) else None
        self._state = _state_of(model)
        self._trainable = {
            id(tensor): f"{name}.grad" for name, tensor, _ in self._state if tensor.requires_grad
        }
        if optimizer is not None and not self._gradient_names(optimizer):
            raise ValueError("Executor: the loss depends on none of the optimiser's parameters")

    @property
    def program(self) -> ExportedProgram:
        """What runs. Printing it shows the names of the ops' results."""
        return self._exported

    def names(self) -> list[str]:
        """All that can be fetched."""
        return sorted(self._names.keys() | self._ragged)

    def run(self, feed: Any = None, fetch: Sequence[str] = (), return_merged: bool = True) -> list[Any]:
        """Runs one batch, and returns a tensor for each name in `fetch`; or, unless `return_merged`, a list
        with the tensor of each replica that got rows.

        `feed` has the inputs by name or in order. Without it the next batch of the data is taken, or
        `EndOfData` is raised. A run that fails leaves the model and the optimiser as they were.
        """
        if isinstance(fetch, str):
            raise TypeError(f"Executor: fetch must be a list of names, such as [{fetch!r}]")
        fetch, merged = list(fetch), bool(return_merged)
        fetches = [
            (self._resolve(part), merged and part == name)
            for name in fetch
            for part in self._ragged.get(name, [name])
        ]
        held = self._state if self._model is None else _state_of(self._model)
        storages = {name: tensor._storage_id() for name, tensor, _ in held}
        for name, _, storage in self._state:
            if storages.get(name) != storage:
                raise RuntimeError(
                    f"Executor: '{name}' was converted or given other memory; make a new executor"
                )
        feed = self._batches.take() if feed is None else feed
        inputs = [self._ordered(share) for share in (feed if isinstance(feed, Step) else [feed])]

        def compute(more: Iterable[str] = ()) -> list[list[Tensor]]:
            return self._exported._program.run_replicas(
                inputs, self._replicas, fetches + [(name, True) for name in more]
            )

        fetched = compute() if self._optimizer is None else self._train(self._optimizer, compute)
        remaining = iter(fetched)
        return [self._fetched(name, remaining, merged) for name in fetch]

    def reset(self, data: Iterable[Any] | None = None) -> None:
        """Starts the data again from its first batch, or goes on to other data."""
        self._batches.restart(data)

    def close(self) -> None:
        """Ends the data, and closes its iterator. Feeds still work, and so does `reset`."""
        self._batches.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._batches.end(error)

    def _resolve(self, name: str) -> str:
        if name not in self._names:
            raise _unknown("value", name, self.names())
        return self._names[name]

    def _fetched(self, name: str, remaining: Iterator[list[Tensor]], merged: bool) -> Any:
        if name not in self._ragged:
            return next(remaining)[0] if merged else next(remaining)
        parts = [next(remaining) for _ in self._ragged[name]]
        shares = [Ragged._of(*share) for share in zip(*parts, strict=True)]
        return cat(shares) if merged else shares

    def _ordered(self, feed: Any) -> list[Tensor]:
        if isinstance(feed, Mapping):
            feed = dict(_tensors_in(feed.items()))
            if unknown := [name for name in feed if name not in self._inputs]:
                raise _unknown("input", unknown[0], self._inputs)
            if missing := [name for name in self._inputs if name not in feed]:
                raise ValueError(f"Executor: the feed lacks {missing}")
            feed = [feed[name] for name in self._inputs]
        given = (("", value) for value in (feed if isinstance(feed, tuple | list) else [feed]))
        return [as_tensor(value).detach() for _, value in _tensors_in(given)]

    def _gradient_names(self, optimizer: Optimizer) -> dict[str, Tensor]:
        """The parameters that get a gradient, by the name of that."""
        parameters = [
            each for group in optimizer.param_groups for each in group["params"] if each.requires_grad
        ]
        if any(id(parameter) not in self._trainable for parameter in parameters):
            raise ValueError(
                "Executor: the optimiser has a parameter that the model was not training when it was recorded"
            )
        return {name: each for each in parameters if (name := self._trainable[id(each)]) in self._names}

    def _train(
        self, optimizer: Optimizer, compute: Callable[[Iterable[str]], list[list[Tensor]]]
    ) -> list[list[Tensor]]:
        with self._turn, inference_mode(False):
            trained = self._gradient_names(optimizer)
            own = [(each, each.grad) for group in optimizer.param_groups for each in group["params"]]
            try:
                with restored_on_failure([tensor for _, tensor, _ in self._state], optimizer):
                    fetched = compute(trained)
                    for parameter, _ in own:
                        parameter.grad = None
                    for parameter, (gradient,) in zip(
                        trained.values(), fetched[len(fetched) - len(trained) :], strict=True
                    ):
                        # A step may write its gradients, and one replica's may share memory with a fetch.
                        parameter.grad = gradient.clone()
                    optimizer.step()
                    return fetched
            finally:
                for parameter, gradient in own:
                    parameter.grad = gradient
