"""`nn.utils.rnn` against PyTorch."""

import pytest
from oracle import check, check_raises, values

import davy


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("lengths", [[4, 4, 2, 1, 1], [1, 3, 5, 3, 2]])
@pytest.mark.parametrize("trailing", [(), (2, 3)])
def test_pack_and_pad(batch_first, lengths, trailing):
    def program(torch, x):
        rnn = torch.nn.utils.rnn
        packed = rnn.pack_padded_sequence(x, torch.tensor(lengths).int(), batch_first, lengths[0] == 4)
        padded, counts = rnn.pad_packed_sequence(packed, batch_first, -2.5, 7)
        return *packed, padded, counts, list(padded.stride()), *rnn.unpack_sequence(packed)

    check(program, values(5, 5, *trailing), order=2)


@pytest.mark.parametrize("count", [16, 17, 32, 100, 1000])
@pytest.mark.parametrize("longest", [1, 4, 50])
def test_equal_lengths_are_packed_in_pytorchs_order(count, longest):
    def program(torch, lengths):
        return torch.nn.utils.rnn.pack_padded_sequence(
            torch.ones(longest, count), lengths, enforce_sorted=False
        )

    check(program, values(count, dtype="int64", low=1, high=longest + 1))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dtype", ["float64", "int64", "bool"])
def test_pad_sequence(batch_first, side, dtype):
    def program(torch, *parts):
        padded = torch.nn.utils.rnn.pad_sequence(iter(parts), batch_first, -1.5, side)
        lengths = torch.tensor([2, 0, 3])
        return (
            padded,
            padded.is_contiguous(),
            *torch.nn.utils.rnn.unpad_sequence(padded + 0, lengths, batch_first),
        )

    check(
        program,
        values(2, 3, dtype=dtype),
        values(0, 3, dtype=dtype),
        values(4, 1, dtype="float32"),
        tolerance=1e-6,
    )


def test_packed_sequence():
    def program(torch, a, b):
        rnn = torch.nn.utils.rnn
        packed = rnn.pack_sequence([a, b], enforce_sorted=False)
        rebuilt = rnn.PackedSequence(*packed[:3]), rnn.PackedSequence(packed[:2]), packed._replace(data=a)
        return packed.data, packed.float(), packed.double() is packed, packed.long(), packed.is_cuda, rebuilt

    check(program, values(2, 3), values(4, 3))


@pytest.mark.parametrize(
    "call",
    [
        lambda rnn, z: rnn.PackedSequence(z(2)),
        lambda rnn, z: rnn.pack_padded_sequence(z(2, 2), [1, 2]),
        lambda rnn, z: rnn.pack_padded_sequence(z(2, 2), [2, 0]),
        lambda rnn, z: rnn.pack_padded_sequence(z(2, 2), [2]),
        lambda rnn, z: rnn.pack_padded_sequence(z(2, 2), [[2, 1]]),
        lambda rnn, z: rnn.pack_padded_sequence(z(2, 0), []),
        lambda rnn, z: rnn.pack_padded_sequence(z(2), [1]),
        lambda rnn, z: rnn.pad_packed_sequence(rnn.pack_sequence([z(3)]), total_length=2),
        lambda rnn, z: rnn.pad_packed_sequence(rnn.pack_sequence([z(3)])._replace(data=z(1))),
        lambda rnn, z: rnn.pad_sequence([]),
        lambda rnn, z: rnn.pad_sequence(3),
        lambda rnn, z: rnn.pad_sequence([[1], [2]]),
        lambda rnn, z: rnn.pad_sequence([z(()), z(())]),
        lambda rnn, z: rnn.pad_sequence([z(1, 2), z(2, 3)]),
        lambda rnn, z: rnn.pad_sequence([z(1)], padding_side="up"),
        lambda rnn, z: rnn.unpad_sequence(z(2, 2), z(1).long()),
    ],
)
def test_errors(call):
    check_raises(lambda torch: call(torch.nn.utils.rnn, torch.zeros))


def test_a_length_beyond_the_input_is_refused():
    # PyTorch returns batch sizes that its data does not have.
    with pytest.raises(RuntimeError, match="sequence 0 is 3"):
        davy.nn.utils.rnn.pack_padded_sequence(davy.zeros(2, 2), [3, 1])
