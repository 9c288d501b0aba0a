"""What fails on the xla device is reported, and loses nothing."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from on_xla import count, fresh_device  # noqa: F401
from oracle import assert_same

import davy
from davy.nn import functional
from davy.xla import _device


def indices(*numbers):
    return davy.tensor(numbers).to("xla")


def test_a_shape_error_is_raised_at_the_call():
    with pytest.raises(RuntimeError, match=r"\[2, 3\]"):
        davy.ones(2, 3, device="xla") @ davy.ones(2, 3, device="xla")
    with pytest.raises(davy.OutOfMemoryError):
        davy.ones(2**46, device="xla")
    assert count("runs") == 0


def test_a_bad_index_is_named_at_the_next_read():
    table = davy.ones(5, 2, device="xla")
    first, second = functional.embedding(indices(7770) + 1, table), table.index_select(0, indices(8882))
    with pytest.raises(IndexError, match=r"^embedding: .*7771.*test_xla_errors.py:\d+"):
        first.sum().item()
    for use in (first.tolist, first.neg, second.cpu):
        with pytest.raises(RuntimeError, match=r"no values.*7771"):
            use()
    for use in (lambda: first.copy_(second), first.cpu):
        with pytest.raises(RuntimeError, match="no values"):
            use()
    assert table.sum().item() == 10 and first.zero_().tolist() == [[0, 0]]


@pytest.mark.parametrize(
    "call",
    [
        lambda x, at: x.index_add(0, at, x[:1]),
        lambda x, at: functional.one_hot(at, 2),
        lambda x, at: functional.cross_entropy(x[:1], at),
        lambda x, at: davy.linalg.inv(x),
        lambda x, at: at // 0,
    ],
)
def test_an_error_reads_as_it_does_on_the_cpu(call):
    with pytest.raises((IndexError, RuntimeError)) as eager:
        call(davy.ones(2, 2), davy.tensor([5]))
    result = call(davy.ones(2, 2).to("xla"), indices(5))
    with pytest.raises(eager.type) as deferred:
        result.cpu()
    assert str(deferred.value).startswith(f"{eager.value} (recorded at {__file__}")


@pytest.mark.parametrize("between", [lambda x: x, lambda x: davy.linalg.eigvals(x.diag()).abs()])
def test_writes_before_a_failure_happen_and_later_ones_do_not(between):
    old, made = davy.ones(2).to("xla"), davy.ones(2, device="xla")
    old.add_(1), made.add_(1)
    bad = old[indices(0, 9)]
    related, unrelated = between(bad), davy.ones(2, device="xla") * 3
    old.add_(1), made.add_(bad)
    with pytest.raises(IndexError, match="9"):
        davy.xla.sync()
    assert (old.tolist(), made.tolist(), unrelated.tolist()) == ([2, 2], [2, 2], [3, 3])
    with pytest.raises(RuntimeError, match="no values"):
        related.tolist()


def test_each_thread_whose_writes_are_given_up_is_told():
    x = davy.ones(2).to("xla")
    with ThreadPoolExecutor(1) as other, ThreadPoolExecutor(1) as bystander:
        other.submit(lambda: x[indices(0, 9)]).result()
        x.add_(1)
        assert isinstance(other.submit(davy.xla.sync).exception(), IndexError)
        assert other.submit(x.tolist).result() == bystander.submit(x.tolist).result() == [1, 1]
    with pytest.raises(IndexError, match=r"9(.|\n)*threads share"):
        x.tolist()
    assert x.tolist() == [1, 1]


def test_a_failure_on_the_host_is_reported_alike():
    x = davy.ones(2, 2).to("xla")
    x.add_(1)
    davy.linalg.eigvals(x * davy.nan)
    x.add_(1)
    with pytest.raises(RuntimeError, match="eig"):
        x.tolist()
    assert x.tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize("reads", [True, False])
@pytest.mark.parametrize("bad_step", [0, 2])
def test_a_failed_training_step_changes_nothing(bad_step, reads):
    def train(device):
        davy.manual_seed(0)
        model, failures = davy.nn.Linear(3, 4).to(device), 0
        optimizer, x = davy.optim.Adam(model.parameters(), 0.1), davy.randn(2, 3).to(device)
        for step in range(5):
            try:
                optimizer.zero_grad()
                loss = functional.cross_entropy(
                    model(x), davy.tensor([1, 44 if step == bad_step else 2]).to(device)
                )
                loss.backward()
                optimizer.step()
                loss.item() if reads else None
            except IndexError as error:
                failures += "44" in str(error)
        return failures, model.state_dict(), optimizer.state_dict()["state"]

    assert_same(train("xla"), train("cpu"))


def failing_compile(monkeypatch, fails):
    runtime = _device.runtime()
    compile = runtime.compile
    davy._C._xla_forget_executables()
    monkeypatch.setattr(runtime, "compile", lambda text: fails(text) or compile(text))


def test_an_interrupted_compilation_goes_on_at_the_next_read(monkeypatch):
    interruptions = [KeyboardInterrupt]

    def interrupt(text):
        if interruptions:
            raise interruptions.pop()

    failing_compile(monkeypatch, interrupt)
    x = davy.ones(2).to("xla")
    y = x.add_(1) * 2
    with pytest.raises(KeyboardInterrupt):
        y.tolist()
    assert ((y + x).tolist(), x.tolist()) == ([6, 6], [2, 2])


@pytest.mark.filterwarnings("ignore:.*XLA refused it")
def test_what_the_compiler_refuses_runs_on_the_host(monkeypatch, recwarn):
    def refuse(text):
        if "stablehlo.cosine" in text:
            raise RuntimeError("UNIMPLEMENTED: no cosine here")

    failing_compile(monkeypatch, refuse)
    assert ((davy.zeros(2, device="xla") * 2).cos() + 1).tolist() == [2, 2]
    assert count("host_ops") == {"cos": 1} and "no cosine here" in str(recwarn.pop().message)
    davy._C._xla_forget_executables()


def test_what_comes_before_running_out_of_memory_still_happens(monkeypatch):
    monkeypatch.setattr(_device.runtime(), "bytes_needed", lambda compiled: 0)
    failing_compile(monkeypatch, lambda text: "4321" in text and exhausted())

    def exhausted():
        raise RuntimeError("RESOURCE_EXHAUSTED: too much")

    x = davy.ones(2).to("xla")
    x.add_(1)
    large = davy.ones(4321, device="xla")
    x.add_(1)
    with pytest.raises(davy.OutOfMemoryError, match="too much"):
        large.tolist()
    assert x.tolist() == [2, 2]
