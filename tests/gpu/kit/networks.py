"""The kit's networks in PyTorch, which gives their right outputs and the times to compare with.

Each weight of a matrix is one of two numbers, so that the libraries compress well enough to travel.
Batch norms are already folded into the convolutions.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

VOCABULARY = 2048


class Bottleneck(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(channels, width, 1)
        self.window = nn.Conv2d(width, width, 3, stride, 1)
        self.widen = nn.Conv2d(width, 4 * width, 1)
        is_same = channels == 4 * width
        self.shortcut = nn.Identity() if is_same else nn.Conv2d(channels, 4 * width, 1, stride)

    def forward(self, x: Any) -> Any:
        return (self.widen(self.window(self.narrow(x).relu()).relu()) + self.shortcut(x)).relu()


def resnet50(is_small: bool) -> tuple[Any, list[Any]]:
    channels, counts, side = (8, [1], 16) if is_small else (64, [3, 4, 6, 3], 224)
    layers = [nn.Conv2d(3, channels, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for stage, (count, width) in enumerate((n, channels << i) for i, n in enumerate(counts)):
        for block in range(count):
            layers.append(Bottleneck(given(layers), width, 2 if stage > 0 and block == 0 else 1))
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(given(layers), 1000)]
    return nn.Sequential(*layers), [torch.randn(1, 3, side, side)]


def given(layers: list[Any]) -> int:
    """The channels that come out of a ResNet's layers so far."""
    return int(getattr(layers[-1], "widen", layers[0]).out_channels)


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, norms_first: bool) -> None:
        super().__init__()
        self.heads, self.norms_first = heads, norms_first
        self.mix, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])

    def attend(self, x: Any, mask: Any) -> Any:
        q, k, v = (
            y.unflatten(2, (self.heads, -1)).transpose(1, 2) for y in self.mix(x).chunk(3, 2)
        )
        y = functional.scaled_dot_product_attention(q, k, v, mask)
        return self.merge(y.transpose(1, 2).flatten(2))

    def forward(self, x: Any, mask: Any = None) -> Any:
        if self.norms_first:
            x = x + self.attend(self.norms[0](x), mask)
            return x + self.feed(self.norms[1](x))
        x = self.norms[0](x + self.attend(x, mask))
        return self.norms[1](x + self.feed(x))


class Vision(nn.Module):
    def __init__(self, width: int, heads: int, depth: int, side: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.summary = nn.Parameter(torch.zeros(1, 1, width))
        self.places = nn.Parameter(torch.zeros(1 + (side // 16) ** 2, width))
        self.layers = nn.Sequential(*(Layer(width, heads, True) for _ in range(depth)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1000))

    def forward(self, image: Any) -> Any:
        x = torch.cat([self.summary, self.patches(image).flatten(2).transpose(1, 2)], 1)
        return self.head(self.layers(x + self.places)[:, 0])


def vit_s16(is_small: bool) -> tuple[Any, list[Any]]:
    *sizes, side = (32, 2, 1, 32) if is_small else (384, 6, 12, 224)
    return Vision(*sizes, side), [torch.randn(1, 3, side, side)]


class Text(nn.Module):
    def __init__(self, width: int, heads: int, depth: int, length: int) -> None:
        super().__init__()
        self.words, self.norm = nn.Embedding(VOCABULARY, width), nn.LayerNorm(width)
        self.places = nn.Parameter(torch.zeros(length, width))
        self.layers = nn.ModuleList(Layer(width, heads, False) for _ in range(depth))

    def forward(self, tokens: Any, is_token: Any) -> Any:
        x = self.norm(self.words(tokens) + self.places)
        mask = (1 - is_token[:, None, None].to(x.dtype)) * -1e4
        for layer in self.layers:
            x = layer(x, mask)
        return x


def minilm(is_small: bool) -> tuple[Any, list[Any]]:
    *sizes, length = (32, 2, 1, 8) if is_small else (384, 12, 6, 128)
    is_token = (torch.arange(length) < length * 3 // 4).long()[None]
    return Text(*sizes, length), [torch.randint(VOCABULARY, (1, length)), is_token]


def llama(is_small: bool) -> tuple[Any, list[Any]]:
    """Four layers of SmolLM2-135M's shape."""
    import transformers

    width, heads, groups, inner, depth = (64, 2, 1, 64, 1) if is_small else (576, 9, 3, 1536, 4)
    config = transformers.LlamaConfig(
        vocab_size=128 if is_small else VOCABULARY,
        hidden_size=width,
        num_attention_heads=heads,
        num_key_value_heads=groups,
        intermediate_size=inner,
        num_hidden_layers=depth,
        tie_word_embeddings=True,
    )
    tokens = torch.randint(config.vocab_size, (1, 9 if is_small else 96))
    return transformers.LlamaForCausalLM(config), [tokens]


def create(name: str, is_small: bool) -> tuple[Any, list[Any]]:
    """The network, and inputs for it."""
    torch.manual_seed(0)
    network, inputs = {f.__name__: f for f in (resnet50, vit_s16, minilm, llama)}[name](is_small)
    for role, weights in network.requires_grad_(False).named_parameters():
        if weights.ndim == 1:
            weights.uniform_(*((-0.2, 0.2) if role.endswith("bias") else (0.5, 1.0)))
        else:
            weights.copy_((torch.randint(2, weights.shape) * 2 - 1) * weights[0].numel() ** -0.5)
        weights.copy_(weights.half())
    return network.eval(), inputs


def eager(
    about: dict[str, Any], steps: Sequence[Sequence[Any]], repeats: int, device: str
) -> Callable[[], None]:
    """A function that does a case's runs, and waits after each."""
    torch.set_grad_enabled(False)
    uses_tf32 = about["precision"] == "tf32"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = uses_tf32
    torch.backends.cudnn.benchmark = True
    tensors = [[torch.from_numpy(np.array(x)).to(device) for x in step] for step in steps]
    network = torch.matmul
    if not about["product_size"]:
        network = create(about["peer"], about["is_small"])[0]
        network = network.to(device, getattr(torch, about["dtype"]))

    def run() -> None:
        cache = None
        for inputs in tensors:
            for _ in range(repeats):
                if about["peer"] == "llama":
                    cache = network(inputs[0][None], past_key_values=cache, logits_to_keep=1)
                    cache = cache.past_key_values
                else:
                    network(*inputs)
            if device != "cpu":
                torch.cuda.synchronize(device)

    return run
