"""`torch.compile(backend="tilewright")` gives what eager mode gives."""

import contextlib
import copy
import logging
import os
import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional

import tilewright as tw
from tilewright._torch import backend_piece


class Log:
    def __init__(self, caplog):
        self._caplog = caplog

    def _messages(self, level):
        records = self._caplog.records
        return [r.getMessage() for r in records if (r.name, r.levelno) == ("tilewright", level)]

    @property
    def fallbacks(self):
        return self._messages(logging.WARNING)

    @property
    def compiles(self):
        return sum("compiled" in text for text in self._messages(logging.INFO))

    def assert_compiled(self, count=None):
        assert self.fallbacks == []
        assert self.compiles > 0 if count is None else self.compiles == count


@pytest.fixture(autouse=True)
def log(caplog):
    torch.compiler.reset()
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    caplog.set_level(logging.INFO, "tilewright")
    with torch.no_grad():
        yield Log(caplog)
    torch.set_num_threads(threads)


@pytest.fixture
def models(monkeypatch):
    """Those that the backend compiles."""
    found, compile = [], tw.compile
    monkeypatch.setattr(tw, "compile", lambda *a, **k: found.append(compile(*a, **k)) or found[-1])
    return found


@pytest.fixture
def freezing():
    with torch._inductor.config.patch(freezing=True):
        yield


def compiled(function, **options):
    return torch.compile(function, backend="tilewright", **options)


def agree(fast, eager, *inputs):
    found = fast(*inputs)
    torch.testing.assert_close(found, eager(*inputs), rtol=1e-4, atol=1e-5, check_stride=True)
    return found


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Linear(8, 5)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(1, 2)
        self.eval()

    def forward(self, x):
        return self.head(self.norm(self.conv(x)).relu().mean((2, 3)))


def image(batch=2, side=8):
    return torch.randn(batch, 3, side, side)


def test_two_instances_share_a_library_and_keep_their_own_weights(log):
    for module in (Small(), Small()):
        agree(compiled(module), module, image())
    log.assert_compiled(1)


def test_every_change_to_a_weight_shows_in_the_next_call(log):
    module = Small()
    fast = compiled(module)
    for change in (
        lambda: None,
        lambda: module.load_state_dict(Small().state_dict()),
        lambda: module.load_state_dict(Small().state_dict(), assign=True),
        lambda: module.conv.weight.data.mul_(2),
        lambda: module.norm.running_mean.numpy().fill(0.5),
        lambda: setattr(module.head.weight, "data", torch.randn(5, 8)),
    ):
        change()
        agree(fast, module, image())
    log.assert_compiled(1)


def test_a_weight_may_change_its_strides_and_its_type():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(144, 6))
    fast, x = compiled(module), image()
    agree(fast, module, x)
    module[2].weight.data = torch.randn(144, 6).t()
    agree(fast, module, x)
    agree(fast, module.double(), x.double())


@pytest.mark.parametrize("dynamic", [None, True])
def test_sizes_may_change(log, dynamic):
    module = Small()
    fast = compiled(module, dynamic=dynamic)
    for batch, side in ((2, 8), (4, 9), (7, 12), (5, 6)):
        agree(fast, module, image(batch, side))
    log.assert_compiled(1 if dynamic else 2)


def test_numbers_and_tiny_sizes_may_change(log):
    def function(x, count, factor):
        return torch.cat([x, x]).flatten() * factor + torch.arange(count).sum()

    fast = compiled(function)
    for rows, count, factor in ((3, 4, 0.5), (4, 6, 1.5), (5, 9, -2.0), (1, 3, 4.0), (0, 2, 1.0)):
        agree(fast, function, torch.randn(rows, 3), count, factor)
    log.assert_compiled()


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.transpose(2, 3),
        lambda x: x.repeat(1, 1, 1, 2)[..., 1::2],
        lambda x: x[:1].expand(x.shape),
        lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape),
    ],
    ids=["channels last", "transposed", "with gaps", "expanded", "unaligned"],
)
def test_inputs_may_have_any_strides_and_outputs_get_eager_ones(log, arrange):
    conv = nn.Conv2d(3, 4, 3)

    def function(x):
        return conv(x).relu(), x.exp()

    agree(compiled(function), function, arrange(image()))
    log.assert_compiled(1)


def test_the_offset_of_an_input_may_change_unguarded():
    def function(x):
        return x.as_strided((2, 2), (1, 2), 1) + x.sum()

    fast, memory = compiled(function), torch.randn(20)
    for start in (0, 3):
        agree(fast, function, memory[start : start + 8])


def test_mutated_inputs_and_buffers_are_written_back(log):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))

        def forward(self, x, cache):
            cache[1] = x.mul_(2).sum(0)
            return self.total.add_(cache[1]) + x

    fast, eager = compiled(Counter()), Counter()
    for _ in range(2):
        inputs = torch.randn(3, 4), torch.randn(2, 4)
        copies = copy.deepcopy(inputs)
        torch.testing.assert_close(fast(*inputs), eager(*copies))
        torch.testing.assert_close((*inputs, fast.total), (*copies, eager.total))
    log.assert_compiled(1)


def test_assignments_to_slices_do_not_cut_the_graph(log):
    def function(x, y):
        z = x * 2
        z[:, 1:3] = y
        z[1:, 1:][:, ::2] += 1
        z[:, 0] = 3
        z.diagonal().copy_(y[:, 0])
        return z

    agree(compiled(function), function, torch.randn(4, 4), torch.randn(4, 2))
    log.assert_compiled(1)


def test_composites_may_view_or_change_their_operands(log):
    def function(norm, x):
        norm(x)
        y = x[0] + norm.running_mean
        torch.einsum("ii->i", y).zero_()
        return y

    x, norm = torch.randn(2, 3, 3), nn.InstanceNorm1d(3, track_running_stats=True)
    eager = copy.deepcopy(norm)
    torch.testing.assert_close(compiled(function)(norm, x), function(eager, x))
    torch.testing.assert_close(norm.state_dict(), eager.state_dict())
    log.assert_compiled(1)


def test_mutated_inputs_may_overlap():
    def function(a, b):
        return a.add_(1) * b

    x, y = torch.arange(8.0), torch.arange(8.0)
    torch.testing.assert_close(compiled(function)(x[:6], x[2:]), function(y[:6], y[2:]))
    torch.testing.assert_close(x, y)


def test_outputs_share_memory_where_eager_ones_do(log):
    def function(x):
        y = x.sin()
        return x[1:].t(), y, y[:, 1], y.view(-1), y.expand(2, 3, 4), y.clone(), x.clone(), y

    def groups(tensors):
        storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
        return [storages.index(storage) for storage in storages]

    fast, x = compiled(function), torch.randn(3, 4)
    first, second = agree(fast, function, x), fast(x)
    assert groups([x, *first, *second]) == groups([x, *function(x), *function(x)])
    log.assert_compiled(1)


def test_a_graph_that_needs_gradients_runs_in_pytorch(log):
    module, x = Small(), image()
    with torch.enable_grad():
        found, expected = (
            torch.autograd.grad(function(x).square().sum(), list(module.parameters()))
            for function in (compiled(module), module)
        )
    torch.testing.assert_close(found, expected)
    assert log.compiles == 0 and "needs gradients" in log.fallbacks[0]


def test_tangents_pass_through_a_graph_that_is_compiled_already():
    fast, x = compiled(lambda x: x.sin()), torch.randn(3)
    fast(x)
    with forward_ad.dual_level():
        result = fast(forward_ad.make_dual(x, torch.ones(3)))
        torch.testing.assert_close(forward_ad.unpack_dual(result).tangent, x.cos())


def test_a_graph_that_needs_none_is_compiled_in_any_mode(log):
    layer = nn.Linear(4, 4)

    def function(x):
        with torch.no_grad():
            return layer(x)

    with torch.enable_grad():
        assert not agree(compiled(function), function, torch.randn(3, 4)).requires_grad
    with torch.inference_mode():
        agree(compiled(layer), layer, torch.randn(3, 4))
    log.assert_compiled(2)


def test_freezing_folds_the_weights_of_each_instance(log, models, freezing):
    for module in (Small(), Small()):
        agree(compiled(module), module, image())
    assert [len(model.inputs) for model in models] == [1, 1]
    log.assert_compiled(2)


def test_frozen_weights_that_change_are_folded_again_and_then_read(log, models, freezing):
    module = nn.Sequential(nn.Linear(4, 3))
    fast, x = compiled(module), torch.randn(2, 4)
    agree(fast, module, x)
    for _ in range(3):
        module[0].bias.add_(1)
        agree(fast, module, x)
    assert [len(model.inputs) for model in models] == [1, 1, 2]
    module.load_state_dict(nn.Sequential(nn.Linear(4, 3)).state_dict(), assign=True)
    agree(fast, module, x)
    log.assert_compiled()


def test_freezing_leaves_statistics_that_the_graph_updates(freezing):
    module = Small().train()
    eager = copy.deepcopy(module)
    fast = compiled(module)
    for _ in range(2):
        agree(fast, eager, image())
    torch.testing.assert_close(module.state_dict(), eager.state_dict())


@torch.library.custom_op("backend_test::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


twice.register_fake(torch.empty_like)


def test_what_is_not_supported_runs_in_pytorch_and_is_logged(log):
    def function(x):
        y = x.cos()
        return twice(y.flatten()).view(x.shape) @ y.t()

    fast = compiled(function, dynamic=True)
    for rows in (3, 5):
        agree(fast, function, torch.randn(rows, 4))
    (message,) = log.fallbacks
    assert re.search(r"twice.* in PyTorch: there is no converter.*\n.*backend_test.py:\d", message)
    assert log.compiles == 2


@pytest.mark.parametrize("seed", range(5))
def test_any_mixture_of_both_sides_with_views_and_mutations(seed):
    steps = [
        lambda a, b: a * b.cos(),
        lambda a, b: (a @ b).tanh(),
        lambda a, b: a.t(),
        lambda a, b: a[1].expand_as(b).sin(),
        lambda a, b: torch.cat([a, b]).chunk(2)[1],
        lambda a, b: a.max(0).values + b,
        lambda a, b: twice(a.contiguous()),
        lambda a, b: a.mul_(0.5),
    ]
    dice = random.Random(seed)
    recipe = [(dice.choice(steps), *dice.choices(range(2 + i), k=2)) for i in range(14)]

    def function(*inputs):
        values = list(inputs)
        for step, first, second in recipe:
            values.append(step(values[first], values[second]))
        return values[::2]

    fast = compiled(function, fullgraph=True, dynamic=seed % 2 == 1)
    for side in (3, 5) if seed % 2 else (4,):
        inputs = torch.randn(side, side), torch.randn(side, side).t()
        copies = copy.deepcopy(inputs)
        torch.testing.assert_close((fast(*inputs), inputs), (function(*copies), copies))


def test_random_numbers_follow_the_seed(log):
    def function(x):
        return functional.dropout(x.exp() + torch.rand(4, 5), 0.5) * torch.randn(5)

    results = []
    for side in (compiled(function), function):
        torch.manual_seed(1)
        results.append(side(torch.ones(4, 5)))
    torch.testing.assert_close(*results)
    assert log.compiles > 0 and all("random" in message for message in log.fallbacks)


def test_sizes_that_data_decides_stay_in_pytorch(log):
    def function(x):
        return x.exp()[x > 0].mul(2).sum() + x

    fast = compiled(function, fullgraph=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for _ in range(2):
            agree(fast, function, torch.randn(20))
    assert log.compiles == 2 and all("data decides" in message for message in log.fallbacks)


def test_a_part_that_fails_to_compile_runs_in_pytorch(log, monkeypatch):
    def refuse(*_):
        raise tw.Unsupported("made up")

    monkeypatch.setattr(backend_piece, "import_graph", refuse)
    module = Small()
    agree(compiled(module), module, image())
    assert re.search(r"operators from .* in PyTorch: made up", log.fallbacks[0])


def test_a_bad_index_raises_the_error_of_pytorch(log):
    table = nn.Embedding(5, 4)
    fast = compiled(table)
    for index in (5, -1):
        with pytest.raises(IndexError):
            fast(torch.tensor([1, index]))
    agree(fast, table, torch.tensor([4, 0]))
    log.assert_compiled(1)


def test_autocast_gives_narrow_results(log):
    layer, x = nn.Linear(40, 24), torch.randn(3, 40)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(compiled(layer)(x), layer(x), rtol=2e-2, atol=2e-2)
    log.assert_compiled(1)


@pytest.mark.parametrize("inside", [False, True])
def test_autocast_reaches_the_products_of_einsum(log, inside):
    def function(x):
        with torch.autocast("cpu", torch.bfloat16) if inside else contextlib.nullcontext():
            return torch.einsum("ij,kj->ik", x, x)

    x = torch.randn(3, 8)
    with torch.autocast("cpu", torch.bfloat16, enabled=not inside):
        torch.testing.assert_close(compiled(function)(x), function(x), rtol=2e-2, atol=2e-2)
    log.assert_compiled(1)


def test_decisions_on_halves_see_their_rounded_values(log):
    def function(x):
        y = x * 300
        return y.isinf(), y.isfinite(), y.nan_to_num(), y == 30, y[0].int()

    agree(compiled(function), function, torch.tensor([0.1, 300, -400, torch.nan]).half())
    log.assert_compiled(1)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_encoder_layer_of_pytorch_is_compiled(log, norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(16, 2, 24, 0, activation, 1e-3, True, norm_first).eval()
    for weights in layer.parameters():
        weights.normal_(0, 0.5)
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1) if norm_first else None
    padding = torch.arange(5) >= torch.tensor([[3], [5]])
    agree(compiled(layer), layer, torch.randn(2, 5, 16), causal, padding)
    log.assert_compiled(1)


def test_several_arguments_may_stand_for_one_size(log):
    def function(x, count):
        torch._check(count == x.shape[0])
        return x.sum(1) + torch.arange(count) * x.shape[0]

    agree(compiled(function, dynamic=True), function, torch.randn(4, 3), 4)
    log.assert_compiled(1)


def test_attention_and_products_stay_whole(log, models):
    layer = nn.Linear(16, 16)

    def function(x):
        q = layer(x).view(2, 12, 2, 8).transpose(1, 2)
        return functional.scaled_dot_product_attention(q, q, q, is_causal=True)

    agree(compiled(function), function, torch.randn(2, 12, 16))
    assert "attention" in [kernel.implementation for kernel in models[0].kernels]
    log.assert_compiled(1)


def peak_growth_mb(action):
    def size(field):
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    Path("/proc/self/clear_refs").write_text("5")
    before = size("VmRSS")
    action()
    return (size("VmHWM") - before) / 1024


def test_tensors_pass_without_copies(log):
    def function(x, table, ids):
        return x + functional.embedding(ids, table).sum()

    x = torch.ones(4, 64, 256, 256).contiguous(memory_format=torch.channels_last)
    inputs = x, nn.Parameter(torch.ones(1 << 18, 64)), torch.tensor([3, 5])
    fast = compiled(function)
    agree(fast, function, *inputs)
    # The input, the table and the result each take 64 MB.
    assert peak_growth_mb(lambda: fast(*inputs)) < 100
    log.assert_compiled(1)


def work_by_thread():
    """The nanoseconds that each other thread has run, by its number and its name."""
    work = {}
    for task in set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}:
        folder = Path("/proc/self/task", task)
        with contextlib.suppress(OSError):  # It may have ended.
            name = (folder / "comm").read_text().strip()
            work[task, name] = int((folder / "schedstat").read_text().split()[0])
    return Counter(work)


def test_it_computes_on_the_threads_of_pytorch_and_leaves_its_own_asleep(log, monkeypatch):
    counts, compile = [], tw.compile
    monkeypatch.setattr(
        tw, "compile", lambda g, **k: counts.append(k["threads"]) or compile(g, **k)
    )
    layer, x = nn.Linear(512, 512), torch.randn(512, 512)
    fast = compiled(layer)
    for threads in (1, 3):
        torch.set_num_threads(threads)
        agree(fast, layer, x)
    time.sleep(0.3)  # Idle threads go to sleep.
    before = work_by_thread()
    for _ in range(20):
        fast(x)
    busy = [name for (_, name), work in (work_by_thread() - before).items() if work > 1e6]
    assert counts == [1, 3] and len(busy) >= 2 and "tilewright" not in busy
    log.assert_compiled(2)


def test_several_threads_may_call_at_once(log):
    layer = nn.Linear(200, 200).requires_grad_(False)
    fast, inputs = compiled(layer), torch.randn(16, 100, 200)
    fast(inputs[0].clone())
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(torch.no_grad()(lambda x: fast(x.clone())), inputs))
    torch.testing.assert_close(torch.stack(found), layer(inputs))
    log.assert_compiled(1)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_graph_is_compiled_once(tmp_path, monkeypatch, frozen):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def libraries_after(module, **options):
        torch.compiler.reset()
        with torch._inductor.config.patch(freezing=frozen):
            agree(compiled(module, **options), module, torch.randn(3, 4))
        return {(path.name, path.stat().st_ino) for path in tmp_path.rglob("*.so")}

    first, second = (nn.Sequential(nn.Linear(4, 9)) for _ in range(2))
    assert libraries_after(first, options={"cache": False}) == set()
    libraries = libraries_after(first)
    assert len(libraries) == 1 and libraries_after(first) == libraries
    assert len(libraries_after(second)) == (2 if frozen else 1)


@pytest.mark.parametrize(
    ("options", "message"), [({"speed": 1}, "no option 'speed'"), ({"optimize": "x"}, '"x"')]
)
def test_a_bad_option_is_an_error(options, message):
    with pytest.raises(Exception, match=f"InvalidInput: .*{message}"):
        compiled(lambda x: x + 1, options=options)(torch.ones(2))
