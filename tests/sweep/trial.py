"""Makes one call, and judges what comes of it.

A hang is told from honest work by what the call was given. It is *light* if no operand that it could read
has more than `LIGHT_ELEMENTS` elements, and each of its sizes and integers is either small, or so vast that
no such result fits in memory. Then there is next to nothing to compute, and to use `HANG_SECONDS` of CPU
time is to hang. Any other call may have been asked for years of work. It runs for a moment, since crashes
come early, and is then cut short, which is no fault.
"""

import enum
import math
import signal

import davy
from sweep.operands import MOST_STORED, VAST, Array, Operands, Source
from sweep.spoiling import VAST_DATA

LIGHT_ELEMENTS, LIGHT_INTEGER = 2048, 65
HANG_SECONDS, LARGE_SECONDS, VAST_SECONDS = 3.0, 0.2, 0.01

ORDINARY = (RuntimeError, ValueError, TypeError, IndexError, OverflowError, MemoryError, BufferError)
# PyTorch's Python functions raise these, the second for an argument of the wrong type.
ORDINARY_IN_PYTHON = (AssertionError, AttributeError)


class Outcome(enum.Enum):
    SUCCEEDED = "succeeded"
    REFUSED = "refused"
    CUT_SHORT = "cut short"
    CRASH = "crash"
    HANG = "hang"
    INTERNAL_ERROR = "internal error"
    ODD_EXCEPTION = "exception of an odd class"
    CHANGED = "refused, but changed an operand"


def _seconds_for(shape, has_values):
    span = math.prod(filter(None, shape))
    if has_values and span > MOST_STORED and 0 not in shape:
        return VAST_SECONDS
    return LARGE_SECONDS if LIGHT_ELEMENTS < span < VAST else HANG_SECONDS


def seconds_allowed(call):
    seconds = HANG_SECONDS
    for item in call.items():
        if type(item) is Array:
            seconds = min(seconds, _seconds_for(item.shape, item.memory != "meta"))
        elif type(item) is int and LIGHT_INTEGER < abs(item) < VAST:
            seconds = min(seconds, VAST_SECONDS if abs(item) > MOST_STORED else LARGE_SECONDS)
    # Where it is not meant to become a tensor, Python may read all of such a sequence, if only to print it.
    for param in call.target.params:
        value = call.arguments.get(param.name)
        if type(value) is Source and param.kind not in ("data", "subscript") and value in VAST_DATA:
            return VAST_SECONDS
    return seconds


def _judge(error, call):
    in_python = error.__traceback__.tb_next.tb_next is not None or call.has_junk
    if isinstance(error, davy.InternalError) or type(error).__name__ == "PanicException":
        return Outcome.INTERNAL_ERROR
    is_ordinary = isinstance(error, ORDINARY) or (in_python and isinstance(error, ORDINARY_IN_PYTHON))
    if isinstance(error, RecursionError | KeyError):
        # Python raises these itself, when it prints a deeply nested list or takes a dict for a tuple.
        is_ordinary = any(type(item) is Source for item in call.items())
    return Outcome.REFUSED if is_ordinary else Outcome.ODD_EXCEPTION


def _with_neighbours(result):
    """Gives a graph something to fuse with the op."""
    is_suited = (
        isinstance(result, davy.Tensor) and result.dtype is davy.float32 and result.numel() <= MOST_STORED
    )
    return (result, (result * 2).relu()) if is_suited and not result.is_meta else result


def _invoke(call, arguments, returned):
    """Adds the result to `returned` at once: in a graph, an error may come after the op has returned."""
    function, named = call.target.function, dict(arguments)
    positional = [named.pop(p.name) for p in call.target.params if p.by_position and p.name in named]

    def run():
        returned.append(function(*positional, **named))
        return returned[0]

    if call.mode == "eager":
        return run()
    if call.mode == "compile":
        return davy.compile(lambda: _with_neighbours(run()))()
    with davy.autocast("cpu") if call.mode == "autocast" else getattr(davy, call.mode)():
        return run()


def _differentiate(results, leaves, order, allow):
    for left in reversed(range(order)):
        results = results if isinstance(results, tuple | list) else [results]
        results = [y for y in results[:8] if isinstance(y, davy.Tensor) and y.requires_grad]
        if not results or not leaves:
            return
        allow(min(_seconds_for(y.shape, not y.is_meta) for y in results))
        seeds = [y.new_ones(()).expand(y.shape) for y in results]
        results = davy.autograd.grad(results, leaves, seeds, create_graph=left > 0, allow_unused=True)


def attempt(call, note_allowance):
    """The outcome, and the exception if there was one. The process ends with SIGPROF when its time is up."""
    least = HANG_SECONDS

    def allow(seconds):
        nonlocal least
        least = min(least, seconds)
        signal.setitimer(signal.ITIMER_PROF, note_allowance(least))

    signal.setitimer(signal.ITIMER_PROF, note_allowance(HANG_SECONDS))
    operands = Operands(
        gradients=call.order > 0, written=call.target.name.endswith("_") or "set_" in call.target.name
    )
    davy.default_generator.manual_seed(0)
    arguments, returned, outcome = None, [], Outcome.REFUSED
    try:
        arguments = {name: operands.make(value) for name, value in call.arguments.items()}
        if (seconds := seconds_allowed(call)) < HANG_SECONDS:
            allow(seconds)
        results, outcome = _invoke(call, arguments, returned), Outcome.SUCCEEDED
        _differentiate(results, operands.leaves, call.order, allow)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if (verdict := _judge(error, call)) is not Outcome.REFUSED:
            return verdict, error
        must_be_unchanged = arguments and not returned and call.target.is_one_call
        return Outcome.CHANGED if must_be_unchanged and not operands.are_unchanged() else outcome, error
    return outcome, None
