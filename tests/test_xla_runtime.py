"""Starting the xla device, its names, and its caches."""

import os
import subprocess
import sys
import textwrap

import pytest
from on_xla import count, fresh_device  # noqa: F401

import davy
from davy.xla import _cache


def run(code):
    command = [sys.executable, "-W", "error", "-c", "import sys, davy\n" + textwrap.dedent(code)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_questions_do_not_start_the_runtime_and_errors_say_what_to_install():
    said = run("""
        if not davy.backends.cuda.is_built():
            assert not davy.cuda.is_available() and davy.cuda.memory_allocated() == 0
        davy.manual_seed(0), davy.cuda.manual_seed_all(0), davy.cuda.synchronize(), davy.xla.sync()
        assert davy.xla.is_available() and davy.xla.metrics()["runs"] == 0 and "jax" not in sys.modules
        sys.modules["jaxlib"] = None
        assert not davy.xla.is_available()
        for device in ("xla", "cuda"):
            try:
                davy.ones(1, device=device)
            except RuntimeError as error:
                print(error)
    """)
    assert "pip install 'davy[xla]'" in said and "no cuda device" in said


def test_a_process_chooses_one_of_several_gpus(tmp_path):
    (tmp_path / "jax_plugins/xla_cuda0").mkdir(parents=True)
    run(f"""
        import io, os, pickle, warnings
        from davy.xla import _runtime

        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=3"
        os.environ["DAVY_XLA_CACHE"] = {str(tmp_path / "cache")!r}
        places = set()

        class Pretend(_runtime.Runtime):
            def __init__(self):
                super().__init__()
                self.is_cuda, self.names = True, ["Small", "Pretend GPU", "Large"]

            def capability(self, index):
                return f"{{8 + index}}.0"

            def memory(self, index):
                return dict(bytes_limit=1 << 29 + index, bytes_in_use=100, peak_bytes_in_use=500)

            def download(self, array):
                places.add(array.device.id)
                return super().download(array)

        def refused(call, reason):
            try:
                call(), sys.exit(f"it was not refused with: {{reason}}")
            except RuntimeError as error:
                assert reason in str(error), error

        _runtime.Runtime = Pretend
        sys.path.append({str(tmp_path)!r})
        warnings.simplefilter("ignore", DeprecationWarning)
        cuda = davy.cuda
        assert not cuda.is_initialized() and cuda.is_available() and cuda.is_initialized()
        assert (cuda.device_count(), cuda.current_device(), cuda.is_bf16_supported(False)) == (3, 0, True)
        assert [cuda.get_device_properties(index).major for index in range(3)] == [8, 9, 10]
        refused(lambda: cuda.set_device(3), "no device cuda:3"), cuda.set_device(1), cuda.set_device("cuda:1")
        assert (cuda.get_device_name(), cuda.get_device_capability("cuda")) == ("Pretend GPU", (9, 0))
        assert cuda.current_device() == cuda.current_stream().device.index == 1 < davy.xla.device_count()
        assert davy.accelerator.current_accelerator() == davy.device("cuda")
        assert cuda.mem_get_info()[0] == cuda.get_device_properties(1).total_memory - 100 == 2**30 - 100
        assert (cuda.memory_allocated(), cuda.max_memory_allocated()) == (100, 500)
        cuda.reset_peak_memory_stats(), cuda.empty_cache()
        assert (cuda.max_memory_allocated(), cuda.max_memory_allocated(0)) == (100, 500)

        model, x = davy.nn.Linear(2, 2).cuda(), davy.ones(2).pin_memory().cuda(non_blocking=True)
        assert x.is_cuda and x.device == davy.device("cuda:1") == x.cpu().to(1).device == x.to("xla").device
        assert repr(x) == "tensor([1., 1.], device='cuda:1')" and x.type() == "torch.cuda.FloatTensor"
        assert davy.nn.Linear(1, 1).to(1).weight.is_cuda and davy.amp.GradScaler().is_enabled()
        start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        with cuda.device(1), cuda.stream(cuda.Stream()), davy.autocast("cuda"):
            start.record()
            y = model(x)
            end.record()
        assert y.dtype == davy.float16 and start.elapsed_time(end) > 0 and davy.xla.metrics()["runs"] == 1

        assert cuda.memory.memory_allocated() == 100 and cuda.streams.Event is cuda.Event
        states = cuda.random.get_rng_state_all()
        first = davy.rand(3, device="cuda")
        cuda.set_rng_state_all(states)
        assert davy.rand(3, device="cuda").tolist() == first.tolist()
        davy.save(x, file := io.BytesIO())
        assert b"cuda:1" in file.getvalue() and davy.load(io.BytesIO(file.getvalue())).is_cuda
        of_rank_0 = pickle.dumps(x).replace(b"cuda:1", b"cuda:0")
        davy.save(x, file := io.BytesIO(), _use_new_zipfile_serialization=False)
        load = lambda *where: davy.load(io.BytesIO(file.getvalue().replace(b"cuda:1", b"cuda:0")), *where)
        assert pickle.loads(of_rank_0).device == load().device == load({{"cuda:0": "cuda:1"}}).device
        refused(lambda: load("cuda:3"), "map_location='cpu'")
        for second in (lambda: x.to("cuda:0"), lambda: cuda.set_device(2), lambda: load("cuda:0")):
            refused(second, "this has cuda:1")

        for _ in range(2):
            davy._C._xla_forget_executables()
            assert x.neg().tolist() == [-1, -1] and davy.arange(2, device="cuda").tolist() == [0, 1]
        assert places == {{1}} and davy.xla.metrics()["disk_hits"] == 2
    """)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DAVY_XLA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def as_in_a_new_process(size=3):
    davy._C._xla_forget_executables(), davy.xla.reset_metrics()
    assert davy.ones(size).to("xla").neg().tolist() == [-1] * size
    return count("compilations"), count("disk_hits")


def test_an_executable_is_kept_on_disk_for_its_owner_alone(cache):
    assert [as_in_a_new_process(), as_in_a_new_process()] == [(1, 0), (0, 1)]
    assert [path.stat().st_mode & 0o777 for path in (cache, *cache.iterdir())] == [0o700, 0o600]


def test_asking_for_determinism_compiles_anew(cache):
    as_in_a_new_process()
    try:
        davy.use_deterministic_algorithms(True)
        assert davy.ones(3).to("xla").neg().tolist() == [-1] * 3 and count("compilations") == 2
    finally:
        davy.use_deterministic_algorithms(False)
    assert as_in_a_new_process() == (0, 1)


def flip_a_bit(path, other):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "bit": flip_a_bit,
    "short": lambda path, other: path.write_bytes(path.read_bytes()[:20]),
    "newer": lambda path, other: path.write_bytes(path.read_bytes().replace(b"davy xla 1", b"davy xla 2")),
    "another": lambda path, other: other.replace(path),
    "writable": lambda path, other: path.chmod(0o666),
    "pipe": lambda path, other: (path.unlink(), os.mkfifo(path, 0o600)),
    "no executable": lambda path, other: path.write_bytes(_cache.DiskCache._header(path, b"junk") + b"junk"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_or_foreign_file_is_a_miss(cache, damage):
    as_in_a_new_process()
    (path,) = cache.iterdir()
    as_in_a_new_process(4)
    DAMAGE[damage](path, *set(cache.iterdir()) - {path})
    assert [as_in_a_new_process(), as_in_a_new_process()] == [(1, 0), (0, 1)]


def test_the_cache_is_keyed_on_the_runtime_and_bounded(cache, monkeypatch):
    monkeypatch.setattr(_cache, "_LIMIT", 2500)
    ours = _cache.DiskCache("one version")
    for age, text in enumerate("abc"):
        ours.write(text, text.encode() * 1000)
        os.utime(ours._path(text), (age, age))
    assert [ours.read(text) for text in "abc"] == [None, b"b" * 1000, b"c" * 1000]
    assert _cache.DiskCache("another").read("c") is None


def test_a_cache_that_cannot_be_written_is_no_error(cache):
    cache.write_text("a file in the folder's place")
    assert as_in_a_new_process() == (1, 0)


def test_repeated_compiling_gives_one_warning_that_names_the_size():
    said = run("""
        import warnings
        warnings.simplefilter("ignore")
        davy.xla.device()
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *rest: print(message)
        for length in range(3, 16):
            davy.ones(2, length).to("xla").tanh().tolist()
    """)
    (line,) = said.splitlines()
    assert "dimension 1" in line and "tanh" in line and "[3, 4, 5, 6, 7, 8]" in line and "Pad" in line


def test_an_error_in_a_last_step_that_nothing_reads_fails_the_program(tmp_path):
    code = f"""
        import davy
        log = open({str(tmp_path / "log")!r}, "w")
        log.write("kept")
        davy.ones(3, device="xla")[davy.tensor([7771]).to("xla")]
        davy.xla.sync(wait=False)
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 1 and "7771" in done.stderr and "atexit" in done.stderr
    assert (tmp_path / "log").read_text() == "kept"


def test_cudnns_flag_asks_for_determinism_too(monkeypatch):
    for wanted in (False, True):
        monkeypatch.setattr(davy.backends.cudnn, "deterministic", wanted)
        assert davy.ones(17, 3, device="xla").cumsum(0).sum().item() == 459
    assert count("compilations") == 2
