"""`davy.profiler` and `autograd.profiler`."""

import gzip
import inspect
import json
import threading

import pytest
from oracle import check

import davy
from davy.profiler import profile, record_function

pytestmark = pytest.mark.filterwarnings("ignore:.*Profiler")


def training_step(lib):
    layer, x = lib.nn.Linear(4, 3), lib.ones(2, 4)
    with lib.profiler.profile(record_shapes=True, profile_memory=True, with_flops=True) as profiled:
        with lib.profiler.record_function("forward"):
            loss = layer(layer(x).tanh() @ layer.weight).sum()
        loss.backward()
    return profiled


def test_ops_and_backward_nodes_have_pytorchs_names_counts_and_shapes():
    def program(lib):
        profiled = training_step(lib)
        sums = {event.key: event for event in profiled.key_averages()}
        names = ["forward", "aten::linear", "aten::addmm", "aten::tanh", "aten::matmul", "AddmmBackward0"]
        names += ["autograd::engine::evaluate_function: TanhBackward0"]
        linear = next(event for event in profiled.events() if event.name == "aten::linear")
        figures = (
            linear.input_shapes,
            linear.cpu_parent.name,
            linear.cpu_memory_usage,
            sums["aten::addmm"].flops,
        )
        return [sums[name].count for name in names], figures

    check(program)


def test_times_add_up_and_the_table_shows_them():
    profiled = training_step(davy)
    events = profiled.events()
    for event in events:
        inside = sum(child.cpu_time_total for child in event.cpu_children)
        assert event.self_cpu_time_total == pytest.approx(event.cpu_time_total - inside)
        assert event.self_cpu_time_total >= 0
    outermost = sum(event.cpu_time_total for event in events if event.cpu_parent is None)
    sums = profiled.key_averages(group_by_input_shape=True)
    assert sums.self_cpu_time_total == pytest.approx(outermost)

    _, head, _, *rows, _, total = sums.table(sort_by="cpu_time_total", row_limit=3).splitlines()
    largest = sorted(sums, key=lambda event: -event.cpu_time_total)[:3]
    assert [row.strip().split("  ")[0][:40] for row in rows] == [event.key[:40] for event in largest]
    assert all(column in head for column in ("Self CPU %", "CPU Mem", "# of Calls", "Input Shapes", "FLOPs"))
    assert total.startswith("Self CPU time total: ")


def test_the_trace_is_chromes_format(tmp_path):
    with profile(on_trace_ready=davy.profiler.tensorboard_trace_handler(tmp_path, use_gzip=True)) as profiled:
        record_function('a "name"\n')(davy.ones)(2)
    profiled.export_chrome_trace(tmp_path / "trace")
    trace = json.loads((tmp_path / "trace").read_text())
    assert trace == json.loads(gzip.decompress(next(tmp_path.glob("*.pt.trace.json.gz")).read_bytes()))
    outer, inner, *_ = trace["traceEvents"]
    assert (outer["name"], outer["ph"], inner["name"]) == ('a "name"\n', "X", "aten::ones")
    assert outer["ts"] <= inner["ts"] <= inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"]


@pytest.mark.parametrize("acc_events", [False, True])
@pytest.mark.parametrize(
    "plan",
    [
        {"wait": 1, "warmup": 1, "active": 2},
        {"wait": 0, "warmup": 0, "active": 2, "repeat": 2, "skip_first": 1},
        {"wait": 2, "warmup": 1, "active": 1, "skip_first": 1, "skip_first_wait": 1},
    ],
)
def test_schedules(plan, acc_events):
    def program(lib):
        schedule, cycles, x = lib.profiler.schedule(**plan), [], lib.ones(1)

        def ready(profiled):
            counts = {event.key: event.count for event in profiled.key_averages()}
            cycles.append([profiled.step_num, counts.get("ProfilerStep*"), counts.get("aten::sin")])

        with lib.profiler.profile(schedule=schedule, on_trace_ready=ready, acc_events=acc_events) as profiled:
            for _ in range(7):
                x.sin()
                profiled.step()
        return [schedule(step).name for step in range(12)], cycles

    check(program)


def test_a_profile_sees_its_own_thread_and_block_only():
    x = davy.ones(1)
    with record_function("around"), davy.autograd.profiler.profile(with_stack=True) as profiled:
        thread = threading.Thread(target=x.sin)
        thread.start()
        thread.join()
        with pytest.raises(RuntimeError, match="already"):
            profile().start()
        _, line = x.cos(), inspect.currentframe().f_lineno
    x.tan()
    assert [(event.name, event.stack) for event in profiled.function_events] == [
        ("aten::cos", [f"{__file__}:{line}"])
    ]


def test_a_compiled_region_is_one_event():
    with profile() as profiled:
        davy.compile(lambda x: x.sin() + 1)(davy.ones(1 << 16))
    assert [event.name for event in profiled.events()].count("davy::compiled_region") == 1


def test_stacks_name_the_calling_lines(tmp_path):
    with davy.profiler.profile(with_stack=True) as profile:
        davy.ones(2).exp()
    profile.export_stacks(tmp_path / "stacks.txt")
    rows = [line.split(" ") for line in (tmp_path / "stacks.txt").read_text().splitlines()]
    assert rows and all("test_profiler.py" in line and time.isdigit() for line, time in rows)
