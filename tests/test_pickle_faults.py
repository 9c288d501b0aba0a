"""Pickles that are damaged, or ask for too much, under `weights_only`."""

import io
import os
import pickle
import pickletools
import random
import zipfile

import pytest
from test_checkpoints import everything, repacked, saved

import davy

REFUSALS = (RuntimeError, pickle.UnpicklingError)


def load_or_refuse(file):
    try:
        davy.load(io.BytesIO(file))
    except REFUSALS as error:
        assert not isinstance(error.__cause__ or error, davy.InternalError | davy.OutOfMemoryError), file


def test_any_changed_pickle_is_refused_or_loads_without_a_panic():
    file = saved(davy, davy.nn.Linear(2, 2).state_dict(), _use_new_zipfile_serialization=False).getvalue()
    for place in range(len(file)):
        load_or_refuse(file[:place] + bytes([(file[place] + place) % 256]) + file[place + 1 :])


def mutated(file, rng):
    """With a few runs of bytes dropped, repeated or brought from elsewhere, or with an opcode put in."""
    for _ in range(rng.randint(1, 3)):
        start, source = rng.randrange(len(file)), rng.randrange(len(file))
        opcode = rng.choice(pickletools.opcodes).code.encode("latin1")
        new = rng.choice([b"", opcode, b"\xff" * 4, HUGE, file[source : source + rng.randrange(40)]])
        file = file[:start] + new + file[start + rng.choice([0, 0, 1, 2, 5]) :]
    return file


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("is_zip", [True, False])
def test_a_mutated_pickle_is_refused_or_loads(protocol, is_zip):
    """`DAVY_MUTATIONS` sets how many are tried of each kind."""
    options, rng = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": is_zip}, random.Random(0)
    files = [saved(davy, thing, **options).getvalue() for thing in everything(davy).values()]
    for _ in range(int(os.environ.get("DAVY_MUTATIONS", 400))):
        file = rng.choice(files)
        if is_zip:
            pickled = zipfile.ZipFile(io.BytesIO(file)).read("archive/data.pkl")
            load_or_refuse(repacked(io.BytesIO(file), {"data.pkl": mutated(pickled, rng)}.get))
        else:
            load_or_refuse(mutated(file, rng))


def with_pickle(body):
    file = repacked(saved(davy, davy.ones(2)), {"data.pkl": b"\x80\x02" + body + b"."}.get)
    return io.BytesIO(file)


HUGE = b"\x8a\x06\0\0\0\0\0\x01"  # 2 ** 40
STORAGE = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\n%btQ"
TENSOR = b"ctorch._utils\n_rebuild_tensor_v2\n(" + STORAGE % b"K\2" + b"K\0" + HUGE + b"\x85K%c\x85\x89NtR"
BYTEARRAY = b"cbuiltins\nbytearray\n"
OVERREACHING = {
    "a function": (b"cos\ngetpid\n)R", "names os.getpid"),
    "getattr": (b"c__builtin__\ngetattr\n", "names builtins.getattr"),
    "a function of davy": (b"ctorch\nload\n", "names torch.load"),
    "a dotted name": (b"ctorch\nSize.__new__\n", "names torch.Size"),
    "the command line": (b"cdavy.__main__\nmain\n", "names davy.__main__"),
    "an old opcode": (b"(" + HUGE + b"ibuiltins\nbytearray\n", "builds an object"),
    "a change to a class": (b"ctorch\nTensor\nN}Vx\nK\1s\x86b", "changes a type"),
    "a change to a tensor": (TENSOR % 0 + b"K\0K\1s", "changes a Tensor"),
    "a planted method": (
        b"ccollections\nOrderedDict\n)R}Vkeys\n" + BYTEARRAY + b"sb",
        "replaces the methods",
    ),
    "another codec": (b"c_codecs\nencode\nVa\nVhex\n\x86R", "calls encode"),
    "a large bytearray": (BYTEARRAY + HUGE + b"\x85R", "calls bytearray"),
    "the same, indirectly": (
        b"ctorch._tensor\n_rebuild_from_type_v2\n(" + BYTEARRAY + b"ctorch\nTensor\n" + HUGE + b"\x85}tR",
        "calls bytearray",
    ),
    "a large tensor": (b"ctorch\nFloatTensor\n" + HUGE + b"\x85R", "calls FloatTensor"),
    "a large storage": (b"ctorch.storage\nUntypedStorage\n" + HUGE + b"\x85\x81", "calls UntypedStorage"),
    "a loop over a tensor": (b"cbuiltins\nset\n" + TENSOR % 0 + b"\x85R", "calls set"),
    "many copies": (
        b"cbuiltins\nset\nq\0(" + b"N" * 9999 + b"l\x85q\1" + b"h\0h\1R" * 999,
        "copies or hashes far more",
    ),
    "a long literal": (b"\x96" + (2**40).to_bytes(8, "little"), "ends too soon"),
    "a wrong length": (STORAGE % HUGE, "has 8 bytes"),
    "a missing record": (STORAGE.replace(b"V0", b"V1") % b"K\2", "is missing"),
    "a view past the end": (TENSOR % 1, "reaches past"),
    "a large key, often": (b"})" + b"2\x86" * 18 + b"q\0Ns" + b"h\0Ns" * 999, "hashes far more"),
    "the same in new dicts": (b")" + b"2\x86" * 18 + b"q\0" + b"(h\0Nd" * 999, "hashes far more"),
    "the same in sets": (
        b"cbuiltins\nset\nq\0()" + b"2\x86" * 18 + b"l\x85q\1" + b"h\0h\1R" * 99,
        "hashes far",
    ),
    "a long number, often": (
        b"\x8b\0\0\2\0" + b"\1" * 2**17 + b"q\0" + b"(h\0\x91" * 1999,
        "hashes far more",
    ),
    "doubling frozen sets": (b"(\x91" + b"q\0(h\0\x85h\0N\x86\x91" * 99, "hashes far more"),
    "copies of a part": (
        b"ctorch._utils\n_rebuild_tensor_v2\n(" + STORAGE % b"K\2(NK\0K\1t" + b"K\0))\x89N}Vneg\n\x88stR",
        "cannot be conjugated",
    ),
    "deep tuples": (b"})" + b"\x85" * 100_000 + b"Ns", "nests tuples"),
    "doubling tuples": (b"})" + b"2\x86" * 99 + b"Ns", "nests tuples"),
}


@pytest.mark.parametrize("case", OVERREACHING)
def test_weights_only_refuses(case):
    body, cause = OVERREACHING[case]
    with pytest.raises(REFUSALS, match=cause):
        davy.load(with_pickle(body))


def test_a_far_memo_and_deep_lists_cost_nothing():
    assert davy.load(with_pickle(b"K\7r\xff\xff\xff\x7f")) == 7
    assert len(davy.load(with_pickle(b"]" * 50_000 + b"a" * 49_999))) == 1
