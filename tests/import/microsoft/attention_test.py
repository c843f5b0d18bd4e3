"""ONNX Runtime's kinds of attention and of rotary embedding, against its own kernels."""

import numpy as np
import pytest
from onnx import TensorProto

import tilewright as tw
from microsoft_models import check_node, integers, node_model, scales
from onnx_models import assert_agree, floats, reference_session

BATCH, STEPS, HEADS, SIZE = 2, 5, 2, 16
WIDTH = HEADS * SIZE


def mask_of(kind, keys):
    """In the last two, some queries are left no key."""
    return {
        "ends": np.int32([keys, 2]),
        "ends and starts": np.int32([keys, 4, 1, 0]),
        "by key": np.int32([[1] * keys, [0] * keys]),
        "by query": integers(np.int32, BATCH, STEPS, keys, low=0, high=2),
    }[kind]


def projection(widths=3 * WIDTH):
    return {0: floats(BATCH, STEPS, 12), 1: floats(12, widths) / 4, 2: floats(widths)}


@pytest.mark.parametrize("kind", ["ends", "ends and starts", "by key", "by query"])
def test_each_kind_of_mask(kind):
    operands = projection() | {3: mask_of(kind, STEPS)}
    options = {"fixed": (1, 2), "sizes": {0: "bs", 3: "lmn"}, "mask_filter_value": -9.0}
    check_node("Attention", operands, num_heads=HEADS, **options)


def test_a_past():
    rest = {3: mask_of("ends", 8), 4: floats(2, BATCH, HEADS, 3, SIZE)}
    options = {"outputs": 2, "sizes": {0: "bs", 3: "b", 4: ".b.p"}, "unidirectional": 1}
    check_node("Attention", projection() | rest, num_heads=HEADS, scale=0.3, **options)


def test_values_of_another_width_and_a_bias():
    operands = projection(80) | {5: floats(1, HEADS, STEPS, STEPS)}
    check_node("Attention", operands, num_heads=HEADS, qkv_hidden_sizes=[32, 32, 16])


@pytest.mark.parametrize("by_column", [(), (3 * WIDTH,)])
def test_quantized_attention_multiplies_integers(by_column):
    operands = [
        integers(np.uint8, BATCH, STEPS, 12),
        integers(np.int8, 12, 3 * WIDTH, low=-63, high=64),
        floats(3 * WIDTH),
        scales(),
        scales(*by_column) / 2,
        mask_of("ends", 8),
        np.uint8(120),
        np.zeros(by_column, np.int8),
        floats(2, BATCH, HEADS, 3, SIZE),
    ]
    options = {"outputs": 2, "fixed": (1, 2, 4, 7), "num_heads": HEADS, "unidirectional": 1}
    assert "quantized_matmul" in check_node("QAttention", operands, **options).source("graph")


def test_cross_attention_with_its_scores():
    operands = [
        floats(BATCH, STEPS, WIDTH),
        floats(BATCH, 7, WIDTH),
        floats(BATCH, 7, 8),
        floats(2 * WIDTH + 8),
        mask_of("by query", 7),
        floats(BATCH, 1, STEPS, 7),
    ]
    sizes = {0: "bs", 1: "ck", 2: "dl"}
    options = {"outputs": [0, 3], "sizes": sizes, "mask_filter_value": -9.0}
    model, feeds = node_model("MultiHeadAttention", operands, num_heads=HEADS, **options)
    model.graph.output[1].type.tensor_type.elem_type = TensorProto.FLOAT
    assert_agree(tw.compile(model).run(feeds), reference_session(model).run(None, feeds))


def test_keys_that_come_by_head_get_no_bias():
    operands = [floats(BATCH, 1, WIDTH), *floats(2, BATCH, HEADS, 7, SIZE), floats(3 * WIDTH)]
    check_node("MultiHeadAttention", operands, num_heads=HEADS)


@pytest.mark.parametrize(("steps", "fresh"), [(3, 3), (1, 2), (3, 2)])
def test_causal_attention_with_a_past(steps, fresh):
    operands = [floats(BATCH, steps, WIDTH), *floats(2, BATCH, fresh, WIDTH), None, None, None]
    operands += [*floats(2, BATCH, HEADS, 4, SIZE)]
    check_node("MultiHeadAttention", operands, outputs=3, num_heads=HEADS, unidirectional=1)


@pytest.mark.parametrize("first", [0, 1])
def test_packed_operands_mean_the_same_as_separate_ones(first):
    parts = floats(3, BATCH, STEPS, WIDTH)
    model, feeds = node_model("MultiHeadAttention", [*parts], num_heads=HEADS)
    expected = reference_session(model).run(None, feeds)
    packed = np.moveaxis(parts[first:].reshape(-1, BATCH, STEPS, HEADS, SIZE), 0, 3).copy()
    model, feeds = node_model("MultiHeadAttention", [*parts[:first], packed], num_heads=HEADS)
    assert_agree(tw.compile(model).run(feeds), expected)


def tables(pairs, dtype=np.float32):
    angles = 3 * floats(32, pairs)
    return np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "positions", "pairs", "attributes"),
    [
        ((BATCH, STEPS, WIDTH), (BATCH, STEPS), 8, {}),
        ((BATCH, STEPS, WIDTH), (1,), 4, {"rotary_embedding_dim": 8, "num_heads": HEADS}),
        ((BATCH, HEADS, STEPS, SIZE), (1,), 8, {"interleaved": 1}),
    ],
)
def test_rotary_embedding(shape, positions, pairs, attributes):
    operands = [floats(*shape), integers(np.int64, *positions, low=0, high=20), *tables(pairs)]
    check_node("RotaryEmbedding", operands, fixed=(2, 3), sizes={0: "b"}, **attributes)


@pytest.mark.parametrize("layout", [0, 1])
def test_rotary_embedding_of_three_positions(layout):
    positions = integers(np.int64, 3, BATCH, STEPS, low=0, high=32)
    operands = [floats(BATCH, STEPS, WIDTH), positions, *tables(8)]
    attributes = {"mrope_section": [4, 2, 2], "mrope_layout": layout, "scale": 1.5}
    check_node("MRotaryEmbedding", operands, num_heads=HEADS, **attributes)


GROUPED = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2, "fixed": (7, 8)}
OPEN = {0: "bs", 1: "bs", 2: "bs", 3: "b.p", 4: "b.p", 5: "b"}


def step(lengths, steps, held, dtype=np.float32):
    """The operands of a GroupQueryAttention, after which the sequences have those lengths."""
    batch = len(lengths)
    operands = [
        floats(batch, steps, 4 * SIZE),
        *floats(2, batch, steps, 2 * SIZE),
        *floats(2, batch, 2, held, SIZE),
    ]
    operands = [x.astype(dtype) for x in operands] + [np.int32(lengths) - 1, np.int32(max(lengths))]
    return dict(enumerate(operands))


def named(operands):
    return {f"x{i}": np.asarray(x) for i, x in operands.items()}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float16, 4e-3)])
def test_one_library_serves_prompts_tokens_and_buffers(dtype, tolerance):
    rotary = dict(zip((7, 8), tables(8, dtype), strict=True))
    options = GROUPED | {"sizes": OPEN, "do_rotary": 1, "local_window_size": 4}
    model, _ = node_model("GroupQueryAttention", step([1], 1, 0, dtype) | rotary, **options)
    compiled, reference = tw.compile(model), reference_session(model)
    for run in [([6, 6], 6, 0), ([7, 3], 1, 6), ([9], 3, 6), ([5], 5, 12), ([4, 8], 1, 12)]:
        feeds = named(step(*run, dtype))
        assert_agree(compiled.run(feeds), reference.run(None, feeds), tolerance)


def test_a_prompt_may_be_padded_at_its_end():
    model, feeds = node_model("GroupQueryAttention", step([6, 2], 6, 0), **GROUPED)
    actual, wanted = tw.compile(model).run(feeds)[0], reference_session(model).run(None, feeds)[0]
    assert_agree([actual[0], actual[1, :2]], [wanted[0], wanted[1, :2]])


def test_a_later_piece_may_be_padded_at_its_end():
    operands = step([9, 4], 3, 12) | {16: np.int32([3, 1])}
    model, feeds = node_model("GroupQueryAttention", operands, **GROUPED)
    actual, wanted = tw.compile(model).run(feeds), reference_session(model).run(None, feeds)
    for select in (lambda y: [y[0][0], y[1][0, :, :9]], lambda y: [y[0][1, :1], y[2][1, :, :4]]):
        assert_agree(select(actual), select(wanted))


@pytest.mark.parametrize(
    ("extras", "attributes"),
    [
        ((10,), {"softcap": 1.5, "scale": 0.4}),
        ((10, 11), {"local_window_size": 3}),
        ((), {"smooth_softmax": 1}),
        ((), {"causal": 0}),
        ((7, 8, 9), {"do_rotary": 1, "rotary_interleaved": 1}),
    ],
)
@pytest.mark.parametrize("held", [0, 4])
def test_the_options_of_grouped_attention(extras, attributes, held):
    cosines, sines = tables(8)
    optional = {7: cosines, 8: sines, 9: np.int64([[9, 2, 20]])}
    optional |= {10: floats(1, 4, 3, held + 3), 11: floats(4)}
    operands = step([held + 3], 3, held) | {i: optional[i] for i in extras}
    check_node("GroupQueryAttention", operands, **GROUPED, **attributes)


@pytest.mark.parametrize("mode", [1, 2])
def test_the_scores_of_grouped_attention(mode):
    operands = step([5], 2, 7) | {10: floats(1, 4, 2, 5), 11: floats(4)}
    attributes = {"outputs": 4, "qk_output": mode, "softcap": 2.0, "local_window_size": 3}
    check_node("GroupQueryAttention", operands, **GROUPED | attributes)


def test_packed_heads_without_a_past():
    operands = {0: floats(2, 3, 8 * SIZE), 5: np.int32([2, 2]), 6: np.int32([3])}
    check_node("GroupQueryAttention", operands, **GROUPED)


def test_norms_of_the_heads_come_first():
    operands, norms = step([7], 3, 4), floats(2, SIZE)
    model, feeds = node_model(
        "GroupQueryAttention", operands | {14: norms[0], 15: norms[1]}, **GROUPED
    )
    actual = tw.compile(model).run(feeds)
    for i in (0, 1):
        x = operands[i].reshape(1, 3, -1, SIZE)
        operands[i] = (x / np.sqrt((x * x).mean(-1, keepdims=True)) * norms[i]).reshape(1, 3, -1)
    model, feeds = node_model("GroupQueryAttention", operands, **GROUPED)
    assert_agree(actual, reference_session(model).run(None, feeds))


def test_a_cache_may_be_state():
    sizes = {0: ".s", 1: ".s", 2: ".s", 3: "..p", 4: "..p"}
    model, _ = node_model("GroupQueryAttention", step([1, 1], 1, 0), **GROUPED, sizes=sizes)
    session = tw.compile(model, state={"x3": "y1", "x4": "y2"}).session()
    reference, cache = reference_session(model), floats(2, 2, 2, 0, SIZE)

    def fresh(lengths, steps):
        return named({i: x for i, x in step(lengths, steps, 0).items() if i not in (3, 4)})

    for length, steps in [(4, 4), (5, 1), (6, 1)]:
        feeds = fresh([length] * 2, steps)
        wanted, *cache = reference.run(None, feeds | {"x3": cache[0], "x4": cache[1]})
        assert_agree(session.run(feeds), [wanted])
    with pytest.raises(tw.InvalidInput, match="sequences of one length, not 3 and 7"):
        session.run(fresh([7, 3], 1))


def test_lengths_that_the_cache_cannot_have_are_refused():
    model, feeds = node_model("GroupQueryAttention", step([5], 1, 4), **GROUPED)
    compiled = tw.compile(model)
    for length, total, message in [(6, 5, "is 5"), (8, 8, "are only 5"), (0, 5, "1 are new")]:
        with pytest.raises(tw.InvalidInput, match=f"counts {length} tokens but .*{message}"):
            compiled.run(feeds | named({5: np.int32([length - 1]), 6: np.int32(total)}))


@pytest.mark.parametrize("change", [{"sliding_window_cache": 1}, {"k_quant_type": "PER_TENSOR"}])
def test_other_kinds_of_cache_are_refused(change):
    with pytest.raises(tw.Unsupported, match="cache"):
        tw.import_model(node_model("GroupQueryAttention", step([5], 1, 4), **GROUPED, **change)[0])
