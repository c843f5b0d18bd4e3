"""`tw.compile` of modules and exported programs: their interface, sizes, state and control flow."""

import collections
import copy
import sys

import numpy as np
import pytest
import torch
from functorch.experimental import control_flow
from torch import nn
from torch._higher_order_ops import scan
from torch.export import Dim

import tilewright as tw
from programs import call
from tilewright import te
from torch_models import Function, assert_agrees, assert_same, run

AUTO = Dim.AUTO


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def compiled(module, *inputs, axes=None, **options):
    """`axes` has an entry for each input of a `Function`."""
    return tw.compile(module, example_inputs=inputs, dynamic_shapes=axes and (axes,), **options)


def ports(infos):
    return {info.name: info.shape for info in infos}


def ops_of(module, *inputs):
    return [node.op for node in tw.import_model(module, example_inputs=inputs).nodes]


Pair = collections.namedtuple("Pair", ["low", "high"])


class Nested(nn.Module):
    def forward(self, pair, batch, scale=1.0, *, extra=None, negate=False):
        total = (pair[0] - pair[1]) * batch["image"] * scale + extra
        return {"total": -total if negate else total, "none": None, "ends": Pair(*total.aminmax())}


def test_nested_arguments_and_results_are_named_by_their_paths():
    x = torch.randn(3)
    example = {"pair": (x, x), "batch": {"image": x}, "scale": 2.0, "extra": x, "negate": True}
    model = tw.compile(Nested(), example_inputs=example)
    assert list(ports(model.inputs)) == ["pair.0", "pair.1", "batch.image", "extra"]
    assert list(ports(model.outputs)) == ["total", "ends.low", "ends.high"]
    a, b, c, d = torch.randn(4, 3)
    assert_same(run(model, a, b, c, d), Nested()((a, b), {"image": c}, 2.0, extra=d, negate=True))


def test_a_model_keeps_the_weights_of_its_moment_and_runs_without_pytorch(workdir):
    module, x = nn.Sequential(nn.Embedding(300, 64), nn.LayerNorm(64)), torch.tensor([5, 299])
    expected = module(x).detach()
    graph = tw.import_model(module, example_inputs=x)
    model = tw.compile(module, example_inputs=x)
    for weights in module.parameters():
        weights.data.zero_()
    assert_same(run(tw.compile(graph), x), expected)
    model.save("model.so")
    script = """if True:
        import sys, numpy, tilewright
        numpy.save("y.npy", tilewright.load("model.so").run({"input": [5, 299]})[0])
        assert "torch" not in sys.modules"""
    call(sys.executable, "-c", script)
    assert_same([np.load("y.npy")], expected)


def test_a_module_compiles_for_another_machine():
    target = "llvm -mtriple=aarch64-linux-gnu"
    model = tw.compile(nn.Linear(8, 8), example_inputs=np.ones(8, np.float32), target=target)
    assert "fmla" in model.source("asm")


def test_tied_weights_are_stored_once(workdir):
    module = nn.Sequential(nn.Embedding(4096, 128), nn.Linear(128, 4096, bias=False))
    module[1].weight = module[0].weight
    x = torch.tensor([[1, 4095, 7]])
    model = tw.compile(module, example_inputs=(x,))
    assert_agrees(model, module, x)
    model.save("tied.so")
    assert (workdir / "tied.so").stat().st_size < 1.2 * module[0].weight.nbytes


def test_linear_layers_of_one_input_become_one_product_and_take_narrow_weights(workdir):
    def heads(query, key, x):
        return query(x).view(4, 2, 128) * key(x).view(4, 2, 128)

    module, x = Function(heads, nn.Linear(256, 256), nn.Linear(256, 256)), torch.randn(4, 256)
    model = compiled(module, x)
    assert sum("matmul" in kernel.ops for kernel in model.kernels) == 1
    assert_agrees(model, module, x)
    narrow = compiled(module, x, weights="int8")
    assert_agrees(narrow, module, x, tolerance=0.03)
    narrow.save("narrow.so")
    assert (workdir / "narrow.so").stat().st_size < 256 * 256 * 4


def test_named_sizes_stay_open_even_where_the_example_has_one_item():
    module = Function(lambda x, y: (x.flatten(1).sum(1) * x.shape[1], torch.cat([x, y], 1)))
    batch, length = Dim("batch"), Dim("length", max=9)
    axes = ({0: batch, 1: length}, {0: batch, 1: 2 * length + 1})
    model = compiled(module, torch.randn(1, 3, 2), torch.randn(1, 7, 2), axes=axes)
    assert model.inputs[0].shape == ("batch", "length", 2)
    assert_agrees(model, module, torch.randn(1, 1, 2), torch.randn(1, 3, 2))
    assert_agrees(model, module, torch.randn(5, 9, 2), torch.randn(5, 19, 2))
    with pytest.raises(tw.InvalidInput, match=r"length is 10, .* at most 9"):
        run(model, torch.randn(1, 10, 2), torch.randn(1, 21, 2))
    with pytest.raises(tw.InvalidInput, match=r"is 8, .* which is 7"):
        run(model, torch.randn(1, 3, 2), torch.randn(1, 8, 2))


def test_open_sizes_can_be_pinned_by_name():
    module = Function(torch.relu)
    model = compiled(module, torch.ones(2, 3), axes=(("rows", AUTO),), dims={"rows": 5})
    assert ports(model.inputs) == {"x_0": (5, "x_0_dim1")}


def test_a_run_is_refused_where_the_module_would_have_taken_another_path(workdir):
    module, x = Function(lambda x: x + 1 if x.shape[0] % 3 == 1 else x - 1), torch.ones(4)
    program = torch.export.export(module, (x,), dynamic_shapes=(({0: AUTO},),))
    torch.export.save(program, "model.pt2")
    stored = torch.export.load("model.pt2")
    for model in (compiled(module, x, axes=({0: "n"},)), tw.compile(program), tw.compile(stored)):
        assert_agrees(model, module, torch.randn(7))
        with pytest.raises(tw.InvalidInput, match="traced"):
            run(model, torch.randn(6))


def test_what_keywords_take_can_be_open_and_a_module_of_inference_mode_compiles():
    class Shifted(nn.Linear):
        def forward(self, x, **more):
            return super().forward(x) + more["y"], x.shape[0]

    with torch.inference_mode():
        module = Shifted(2, 2)
    x, y = torch.randn(2, 3, 2)
    axes = {"x": {0: "n"}, "y": {0: "n"}}
    model = tw.compile(module, example_inputs={"x": x[:1], "y": y[:1]}, dynamic_shapes=axes)
    with torch.inference_mode():
        assert_same(model.run({"x": x, "y": y}), (module(x, y=y)[0], torch.tensor(3)))


def test_data_decides_sizes_and_numbers():
    def function(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= x.shape[0])
        return x[x > 0] * x.max().item(), x[:n], x.nonzero(), torch.tensor(0) + x.shape[0]

    module = Function(function)
    model = compiled(module, torch.randn(5), torch.tensor(2), axes=({0: "n"}, None))
    for size, count in [(9, 4), (3, 0)]:
        assert_agrees(model, module, torch.randn(size), torch.tensor(count))
    with pytest.raises(tw.InvalidInput):
        run(model, torch.randn(3), torch.tensor(4))


def test_an_integer_argument_may_stay_open():
    module = Function(lambda x, n: x.repeat(n) + n)
    model = compiled(module, torch.ones(2), 3, axes=(None, Dim.DYNAMIC))
    assert_agrees(model, module, torch.randn(2), 5)


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.ones(4, 2))
        self.register_buffer("position", torch.tensor([1]), persistent=False)

    def forward(self, x):
        self.rows.index_copy_(0, self.position, x)
        self.position += 1
        return self.rows.cumsum(0)


def test_mutated_buffers_become_state_that_starts_at_their_values():
    module = Cache()
    model = tw.compile(module, example_inputs=(torch.zeros(1, 2),))
    assert ports(model.state) == {"rows": (4, 2), "position": (1,)}
    assert module.position.item() == 1
    for _ in range(2):
        eager = copy.deepcopy(module)
        for x in torch.randn(3, 1, 2):
            assert_agrees(model, eager, x)
        model.reset()


def test_composites_may_view_or_change_their_operands():
    def function(norm, x):
        y = norm(x)[0] + norm.running_mean
        torch.einsum("ii->i", y).zero_()
        return y

    module = Function(function, nn.InstanceNorm1d(3, track_running_stats=True))
    model = compiled(module, torch.zeros(2, 3, 3))
    for x in torch.randn(2, 2, 3, 3):
        assert_agrees(model, module, x)


def test_a_mutated_input_becomes_a_last_output():
    module, x = Function(lambda x: x[1:].mul_(2).sum()), torch.randn(3)
    model = compiled(module, x)
    assert list(ports(model.outputs)) == ["output", "x_0.updated"]
    assert_same(run(model, x), (module(x), x))


def test_cond_becomes_a_branch_whose_sizes_may_differ():
    def function(layer, x):
        return torch.cond(
            x.sum() > 0, lambda x: layer(x), lambda x: x[1:] * torch.tensor([1, 2, 3]), (x,)
        )

    module, x = Function(function, nn.Linear(3, 3)), torch.rand(4, 3)
    graph = tw.import_model(module, example_inputs=(x,))
    assert "if" in [node.op for node in graph.nodes]
    model = tw.compile(graph)
    assert_same(run(model, x), module.parts[0](x))
    assert_same(run(model, -x), -x[1:] * torch.tensor([1, 2, 3]))


def test_while_loop_becomes_a_loop_that_may_not_run_at_all():
    def function(x, limit):
        return torch.while_loop(
            lambda _, x: x.sum() < limit, lambda i, x: (i + 1, x * 2), (torch.tensor(0), x)
        )

    x = torch.ones(3)
    model = compiled(Function(function), x, torch.tensor(5.0))
    for limit, steps in [(100.0, 6), (1.0, 0)]:
        assert_same(run(model, x, torch.tensor(limit)), (torch.tensor(steps), x * 2**steps))


def test_scan_and_map_become_loops():
    def function(x):
        totals = scan(lambda total, row: (total + row, total * row), torch.zeros(3), x)
        return totals, control_flow.map(lambda row, y: row.sin() + y, x, x[0] * 2)

    module, x = Function(function), torch.randn(4, 3)
    before = x.cumsum(0) - x
    assert_same(run(compiled(module, x), x), (x.sum(0), before * x, x.sin() + x[0] * 2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_are_at_least_as_accurate_as_in_eager_mode(dtype):
    def function(convolution, norm, linear, x):
        y = linear(norm(convolution(x)))
        return nn.functional.scaled_dot_product_attention(y, y, y, is_causal=True) * 0.1

    layers = nn.Conv2d(3, 4, 3), nn.LayerNorm(8), nn.Linear(8, 16)
    module, x = Function(function, *layers).to(dtype), torch.randn(2, 3, 10, 10).to(dtype)
    (y,) = run(compiled(module, x), x)
    assert f"torch.{y.dtype}" == str(dtype)
    eager, exact = module(x).detach(), module.double()(x.double()).detach()
    assert np.abs(y.astype(np.float64) - exact.numpy()).max() <= (eager - exact).abs().max()


def test_autocast_inside_a_module_rounds_and_around_the_call_does_not():
    def function(layer, x):
        with torch.autocast("cpu", torch.bfloat16):
            return layer(x)

    layer, x = nn.Linear(8, 8), torch.randn(2, 8)
    assert_agrees(
        compiled(Function(function, layer), x), Function(function, layer), x, tolerance=0.01
    )
    with torch.autocast("cpu", torch.bfloat16):
        model = tw.compile(layer, example_inputs=(x,))
    assert_agrees(model, layer, x)


def test_attention_norms_and_recurrent_layers_stay_whole():
    def function(lstm, norm, rms, x):
        y = rms(norm(lstm(x)[0]))
        return nn.functional.scaled_dot_product_attention(y, y, y)

    module = Function(function, nn.LSTM(4, 8), nn.LayerNorm(8), nn.RMSNorm(8))
    counts = collections.Counter(ops_of(module, torch.randn(10, 2, 4)))
    assert [counts[op] for op in ("loop", "normalize", "dot_product_attention")] == [1, 2, 1]


@torch.library.custom_op("tilewright_tests::stretch", mutates_args=())
def stretch(x: torch.Tensor, by: float) -> torch.Tensor:
    return x * by


stretch.register_fake(lambda x, by: torch.empty_like(x))


class Exotic(nn.Module):
    def forward(self, x):
        y = torch.special.airy_ai(x)
        z = torch.cond(x.sum() > 0, lambda y: y.digamma(), lambda y: y + 1, (y,))
        return stretch(z, 2.0)


def test_missing_operators_are_listed_at_once_with_the_users_lines():
    with pytest.raises(tw.Unsupported) as raised:
        tw.compile(Exotic(), example_inputs=(torch.ones(2),))
    text, first = str(raised.value), Exotic.forward.__code__.co_firstlineno
    assert f"programs_test.py:{first + 1}: y = torch.special.airy_ai(x)" in text
    for line, name in enumerate(["special_airy_ai", "digamma", "stretch"], first + 1):
        assert f"programs_test.py:{line}" in text.partition(f"{name}: ")[2].splitlines()[1]
    assert "tw.register_op" in text


def test_a_custom_operator_is_served_by_one_that_the_user_registers(monkeypatch):
    for table in (tw._operators.registered, tw._operators._for_tflite):
        monkeypatch.setitem(table, "tilewright_tests.stretch", None)
    tw.register_op(
        "tilewright_tests.stretch", lambda x, by: te.compute(x.shape, lambda i: x[i] * by)
    )
    module, x = Function(lambda x: stretch(x, 3.0)), torch.randn(4)
    assert_agrees(compiled(module, x), module, x)


def test_a_pt2_file_is_refused_without_being_unpickled(workdir):
    torch.export.save(torch.export.export(nn.ReLU(), (torch.ones(2),)), "model.pt2")
    with pytest.raises(tw.InvalidModel, match=r"model.pt2 is a PyTorch .pt2 .*torch.export.load"):
        tw.compile("model.pt2")


def test_mistakes_get_clear_errors():
    layer, x = nn.Linear(2, 2), torch.ones(2)
    program = torch.export.export(layer, (x,))
    for source, options, kind, text in [
        (layer, {}, tw.InvalidInput, "needs `example_inputs`"),
        (layer, {"example_inputs": (x, x)}, tw.InvalidInput, "too many positional"),
        (layer, {"example_inputs": x, "dynamic_shapes": {"y": None}}, tw.InvalidInput, "dynamic"),
        (program, {"example_inputs": x}, tw.InvalidInput, "takes no `example_inputs`"),
        (b"", {"example_inputs": x}, tw.InvalidInput, "for a torch.nn.Module, not bytes"),
        (
            Function(lambda x: x if x.sum() > 0 else -x),
            {"example_inputs": x},
            tw.Unsupported,
            "cannot trace",
        ),
        (Function(torch.fft.fft), {"example_inputs": x}, tw.Unsupported, "view_as_real"),
        (
            nn.Linear(2, 2, device="meta"),
            {"example_inputs": x.to("meta")},
            tw.Unsupported,
            "no values",
        ),
    ]:
        with pytest.raises(kind, match=text):
            tw.compile(source, **options)


def test_a_negative_token_is_an_error_as_in_eager_mode():
    model = tw.compile(nn.Embedding(5, 2), example_inputs=torch.tensor([1]))
    with pytest.raises(tw.InvalidInput, match=r"embedding.* out of range"):
        run(model, torch.tensor([-1]))
