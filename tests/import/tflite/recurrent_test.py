"""Operators that keep their state in variable tensors, over streams, against LiteRT."""

import numpy as np
import pytest

import tilewright as tw
from tflite_models import (
    RELU,
    TANH,
    Tensor,
    Writer,
    assert_agree,
    assert_follows_litert,
    constant,
    options,
    random_feeds,
    single,
    stream_litert,
)

BATCH, STEPS, FEATURES, CELLS = 2, 3, 5, 8

# A hybrid operator quantizes its state at each step, so a rounding may fall the other way.
KINDS = {"float": 1e-5, "symmetric": 5e-3, "asymmetric": 5e-3}


def real(*shape):
    return Tensor("float32", shape)


def state(width):
    return Tensor("float32", (BATCH, width), variable=True)


def floats(*shape):
    return constant(np.random.uniform(-1, 1, shape).astype(np.float32))


def integers(dtype, scale, *shape, most=None):
    most = most or np.iinfo(dtype).max
    return constant(np.random.randint(-most, most + 1, shape).astype(dtype), scale)


def weights(kind, *shape):
    return floats(*shape) if kind == "float" else integers("int8", 1 / 200, *shape)


def settings(name, kind, **fields):
    return options(name, asymmetricQuantizeInputs=kind == "asymmetric", **fields)


def sequence(time_major, width=FEATURES):
    return real(STEPS, BATCH, width) if time_major else real(BATCH, STEPS, width)


def gates(plain, make):
    """The LSTM that is not plain has peepholes and a projection, and no input gate of its own."""
    return [make() if plain or gate else None for gate in range(4)]


def lstm_weights(kind, plain):
    width = CELLS if plain else 4
    return [
        *gates(plain, lambda: weights(kind, CELLS, FEATURES)),
        *gates(plain, lambda: weights(kind, CELLS, width)),
        *([None] * 3 if plain else gates(plain, lambda: weights(kind, CELLS))[:3]),
        *gates(plain, lambda: floats(CELLS)),
        *([None] * 2 if plain else [weights(kind, width, CELLS), floats(width)]),
    ]


def lstm_state(plain):
    return [state(CELLS if plain else 4), state(CELLS)]


def lstm_operands(kind, plain):
    norms = [None] * 4 if plain else gates(plain, lambda: floats(CELLS))
    return [*lstm_weights(kind, plain), *lstm_state(plain), *norms]


def rnn_operands(kind):
    both = [weights(kind, CELLS, FEATURES), weights(kind, CELLS, CELLS)]
    return [*both, floats(CELLS), state(CELLS)]


LIMITS = {"fusedActivationFunction": TANH, "cellClip": 1.5, "projClip": 1.25}


@pytest.mark.parametrize(
    ("kind", "plain"),
    [("float", True), ("float", False), ("symmetric", True), ("asymmetric", False)],
)
def test_a_sequence_lstm(kind, plain):
    table = settings("UnidirectionalSequenceLSTM", kind, timeMajor=not plain, **LIMITS)
    inputs = [sequence(not plain), *lstm_operands(kind, plain)]
    model = single("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, None, table)
    assert len(assert_follows_litert(model, tolerance=KINDS[kind]).state) == 2


def test_an_lstm_with_diagonal_recurrent_weights():
    operands = lstm_operands("float", True)
    operands[4:8] = gates(True, lambda: floats(CELLS))
    table = options("UnidirectionalSequenceLSTM", diagonalRecurrentTensors=True, **LIMITS)
    inputs = [sequence(False), *operands]
    assert_follows_litert(single("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, None, table))


@pytest.mark.parametrize(("kind", "plain"), [("float", False), ("asymmetric", True)])
def test_the_fused_lstm(kind, plain):
    inputs = [real(BATCH, FEATURES), *lstm_operands(kind, plain)]
    model = single("LSTM", inputs, None, settings("LSTM", kind, **LIMITS))
    assert_follows_litert(model, tolerance=KINDS[kind])


def test_the_basic_lstm():
    writer = Writer()
    inputs = [real(BATCH, FEATURES), state(CELLS), floats(4 * CELLS, FEATURES + CELLS)]
    inputs += [floats(4 * CELLS), state(CELLS)]
    table = options("LSTM", fusedActivationFunction=TANH, kernelType=1)
    writer.add("LSTM", inputs, [None] * 4, table)
    assert_follows_litert(writer.finish())


@pytest.mark.parametrize(
    ("kind", "plain", "extra"),
    [("float", False, None), ("float", True, "weighted"), ("symmetric", True, "backward")],
)
def test_a_bidirectional_lstm(kind, plain, extra):
    # With the batch first, LiteRT takes the state from the wrong place if it merges the outputs.
    merges = extra == "weighted"
    inputs = [sequence(merges), *lstm_weights(kind, plain), *lstm_weights(kind, plain)]
    inputs += [*lstm_state(plain), *lstm_state(plain), sequence(merges) if extra else None]
    inputs += [weights(kind, CELLS, FEATURES) if extra == "weighted" else None for _ in range(8)]
    table = settings(
        "BidirectionalSequenceLSTM", kind, timeMajor=merges, mergeOutputs=merges, **LIMITS
    )
    model = single("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, [None] * (2 - merges), table)
    assert_follows_litert(model, tolerance=KINDS[kind])


def integer_lstm(name, plain, cell_bits):
    """LiteRT applies integer peepholes rightly only if the projection keeps the width."""
    shape = (BATCH, FEATURES) if name == "LSTM" else (BATCH, STEPS, FEATURES)
    inputs = [
        Tensor("int8", shape, 0.02, -7),
        *gates(plain, lambda: integers("int8", 0.006, CELLS, FEATURES)),
        *gates(plain, lambda: integers("int8", 0.007, CELLS, CELLS)),
        *([None] * 3 if plain else gates(plain, lambda: integers("int16", 2e-5, CELLS))[:3]),
        *gates(plain, lambda: integers("int32", 1e-4, CELLS, most=5000)),
        *([None] * 2 if plain else [integers("int8", 0.004, CELLS, CELLS), None]),
        Tensor("int8", (BATCH, CELLS), 1 / 120, 3, variable=True),
        Tensor("int16", (BATCH, CELLS), 2.0**-cell_bits, variable=True),
        *([None] * 4 if plain else gates(plain, lambda: integers("int16", 3e-5, CELLS))),
    ]
    writer = Writer()
    table = options("LSTM" if name == "LSTM" else "UnidirectionalSequenceLSTM", **LIMITS)
    table.projClip = 0.75
    writer.add(name, inputs, Tensor("int8", None, 1 / 120, 3), table)
    inner = [*[Tensor("int16", (0,), 3e-4)] * 4, Tensor("int8", (0,), 1 / 120, 3)]
    writer.graph.operators[0].intermediates = [writer.declare(tensor) for tensor in inner]
    return writer.finish()


@pytest.mark.parametrize(
    ("name", "cell_bits"), [("LSTM", 9), ("LSTM", 15), ("UNIDIRECTIONAL_SEQUENCE_LSTM", 12)]
)
def test_an_integer_lstm_is_exact(name, cell_bits):
    assert_follows_litert(integer_lstm(name, True, cell_bits), count=200)


def test_an_integer_lstm_with_norms_and_a_projection_is_within_a_step():
    assert_follows_litert(integer_lstm("LSTM", False, 11), count=40, steps=1)


@pytest.mark.parametrize("kind", KINDS)
def test_rnns(kind):
    writer = Writer()
    step = settings("RNN", kind, fusedActivationFunction=TANH)
    steps = settings("SequenceRNN", kind, fusedActivationFunction=TANH, timeMajor=kind == "float")
    inputs = [sequence(steps.timeMajor), *rnn_operands(kind)]
    writer.graph.outputs = [
        writer.add("RNN", [real(BATCH, FEATURES), *rnn_operands(kind)], None, step),
        writer.add("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, None, steps),
    ]
    assert_follows_litert(writer.finish(), count=4, tolerance=KINDS[kind])


@pytest.mark.parametrize(
    ("kind", "extra"), [("float", "weighted"), ("float", "backward"), ("asymmetric", None)]
)
def test_a_bidirectional_rnn(kind, extra):
    # With the batch first, LiteRT overlooks the backward direction's own data.
    merges, time_major = extra != "backward", extra is not None
    inputs = [sequence(time_major), *rnn_operands(kind), *rnn_operands(kind)]
    inputs += [sequence(time_major) if extra else None]
    inputs += [weights(kind, CELLS, FEATURES) if extra == "weighted" else None for _ in range(2)]
    table = settings("BidirectionalSequenceRNN", kind, timeMajor=time_major, mergeOutputs=merges)
    table.fusedActivationFunction = TANH
    model = single("BIDIRECTIONAL_SEQUENCE_RNN", inputs, [None] * (2 - merges), table)
    assert_follows_litert(model, count=4, tolerance=KINDS[kind])


@pytest.mark.parametrize(
    ("kind", "rank", "memory"),
    [("float", 2, 4), ("float", 1, 1), ("symmetric", 1, 4), ("asymmetric", 2, 4)],
)
def test_svdf(kind, rank, memory):
    inputs = [real(BATCH, FEATURES), weights(kind, 6, FEATURES), weights(kind, 6, memory)]
    inputs += [floats(6 // rank) if rank > 1 else None, state(6 * memory)]
    table = settings("SVDF", kind, rank=rank, fusedActivationFunction=RELU)
    assert_follows_litert(single("SVDF", inputs, None, table), tolerance=KINDS[kind])


def integer_svdf(dtype, rank=2):
    """The same numbers in either type of state."""
    random = np.random.default_rng(0)
    inputs = [
        Tensor("int8", (BATCH, FEATURES), 0.02, 5),
        constant(random.integers(-127, 128, (6, FEATURES), np.int8), 0.01),
        constant(random.integers(-127, 128, (6, 4)).astype(dtype), 0.01),
        constant(np.int32([900, -50, 7]), 1e-3),
        Tensor(dtype, (BATCH, 24), 0.15, -9 if dtype == "int8" else 0, variable=True),
    ]
    table = options("SVDF", rank=rank, fusedActivationFunction=RELU)
    return single("SVDF", inputs, Tensor("int8", None, 0.08, -128), table)


def test_an_integer_svdf_is_exact():
    assert_follows_litert(integer_svdf("int16"))


def test_the_state_of_an_svdf_may_be_bytes_as_for_microcontrollers():
    frames = [random_feeds(integer_svdf("int8"), seed) for seed in range(12)]
    model = tw.compile(integer_svdf("int8"))
    for feeds, expected in zip(frames, stream_litert(integer_svdf("int16"), frames), strict=True):
        assert_agree(model.run(feeds), expected)


@pytest.mark.parametrize("rank", [0, 4])
def test_an_svdf_needs_a_rank_that_divides_its_filters(rank):
    with pytest.raises(tw.InvalidModel, match=f"6 filters cannot have the rank {rank}"):
        tw.compile(integer_svdf("int16", rank))


def test_the_state_follows_the_batch_and_starts_again_when_that_changes():
    operands = rnn_operands("float")[:3]

    def rnn(batch):
        kept = Tensor("float32", (abs(batch), CELLS), variable=True)
        table = options("RNN", fusedActivationFunction=TANH)
        return single("RNN", [real(batch, FEATURES), *operands, kept], None, table)

    model, pinned = tw.compile(rnn(-1)), tw.compile(rnn(-1), dims={"batch": 3})
    assert [tensor.shape for tensor in pinned.state] == [(3, CELLS)]
    for compiled, batch in [(model, 3), (model, 1), (model, 2), (pinned, 3)]:
        frames = [random_feeds(rnn(batch), seed) for seed in range(3)]
        for feeds, expected in zip(frames, stream_litert(rnn(batch), frames), strict=True):
            assert_agree(compiled.run(feeds), expected)
