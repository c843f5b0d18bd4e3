"""Writes NAME.onnx, with seeded weights, and an input NAME.npz: export.py FOLDER NAME...

A name is a decoder or encoder of `TRANSFORMERS`, or any of torchvision's classifiers. The suffix
"_symbolic" leaves the batch open, and the length of a text. A last suffix "_dynamo" uses PyTorch's
newer exporter. A name with a slash, such as "microsoft/resnet-50", is an image classifier on
Hugging Face, and keeps its trained weights. So do those of `PRETRAINED`, and "all_minilm_l6_v2".
"""

import functools
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import torch
import torchvision
import transformers

Feeds = dict[str, Any]

IMAGE = (3, 224, 224)
NARROW = {"hidden_size": 384, "intermediate_size": 1536}

# The kind of model, what differs from its default sizes, and its number of tokens if it reads text.
TRANSFORMERS: dict[str, tuple[str, dict[str, int], int | None]] = {
    "minilm": ("bert", {**NARROW, "num_hidden_layers": 6, "num_attention_heads": 12}, 128),
    "vit_s16": ("vit", {**NARROW, "num_hidden_layers": 12, "num_attention_heads": 6}, None),
    "distilgpt2": ("gpt2", {"n_layer": 6}, 64),
    "llama": (
        "llama",
        {
            "hidden_size": 576,
            "intermediate_size": 1536,
            "num_hidden_layers": 8,
            "num_attention_heads": 9,
            "num_key_value_heads": 3,
        },
        96,
    ),
}


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    """Gives a transformer the plain signature that the tracer needs."""

    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.model = transformer

    def forward(self, data: Any, mask: Any = None) -> Any:
        masked = {} if mask is None else {"attention_mask": mask}
        return self.model(data, **masked)[0]


class CachedDecoder(torch.nn.Module):  # type: ignore[misc]
    """A language model whose keys and values are plain inputs and outputs."""

    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.model = transformer

    def forward(self, tokens: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(
            tokens, attention_mask=mask, position_ids=positions, past_key_values=cache
        ).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def distilgpt2_cached(path: Path, dynamo: bool) -> Feeds:
    """The sample input is a prompt, with an empty cache."""
    name = "distilbert/distilgpt2"
    network = CachedDecoder(transformers.AutoModelForCausalLM.from_pretrained(name))

    def inputs(tokens: Any, past: int) -> Feeds:
        batch, length = tokens.shape
        return {
            "input_ids": tokens,
            "attention_mask": torch.ones(batch, past + length, dtype=torch.long),
            "position_ids": torch.arange(past, past + length).repeat(batch, 1),
            **{f"past_{i}": torch.zeros(batch, 12, past, 64) for i in range(12)},
        }

    text = {0: "batch", 1: "length"}
    axes = [text, {0: "batch", 1: "total"}, text, *[{0: "batch", 2: "past"}] * 12]
    outputs = ["logits", *(f"present_{i}" for i in range(12))]
    write(path, network, inputs(torch.randint(999, (2, 3)), 5), dynamo, axes, outputs)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return inputs(tokenizer("The city of Paris is known for", return_tensors="pt").input_ids, 0)


def whisper_tiny_encoder(path: Path, dynamo: bool) -> Feeds:
    """The sample input is a rising tone."""
    name = "openai/whisper-tiny"
    tone = np.sin(np.linspace(0, 300, 5 * 16000) ** 2)
    features = transformers.AutoFeatureExtractor.from_pretrained(name)
    inputs = dict(features(tone, sampling_rate=16000, return_tensors="pt"))
    write(path, FirstOutput(transformers.AutoModel.from_pretrained(name).encoder), inputs, dynamo)
    return inputs


def all_minilm_l6_v2(path: Path, dynamo: bool) -> Feeds:
    """Its publisher's own ONNX file, as a link into the Hugging Face cache."""
    name = "Xenova/all-MiniLM-L6-v2"
    path.unlink(missing_ok=True)
    path.symlink_to(huggingface_hub.hf_hub_download(name, "onnx/model.onnx"))
    texts = ["A compiler turns a model into machine code. " * 6, "The cat sat on the mat."]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return dict(tokenizer(texts, padding=True, return_token_type_ids=True, return_tensors="pt"))


PRETRAINED = {
    make.__name__: make for make in (all_minilm_l6_v2, distilgpt2_cached, whisper_tiny_encoder)
}


def create(name: str) -> tuple[Any, dict[str, Any]]:
    """The network and its inputs."""
    image = {"x": torch.randn(1, *IMAGE)}
    if "/" in name:
        return FirstOutput(
            transformers.AutoModelForImageClassification.from_pretrained(name)
        ), image
    if name not in TRANSFORMERS:
        return torchvision.models.get_model(name), image
    kind, sizes, length = TRANSFORMERS[name]
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **sizes)
    network = FirstOutput(transformers.AutoModel.from_config(config, attn_implementation="eager"))
    if length is None:
        return network, image
    is_token = torch.arange(length) < length * 3 // 4  # The rest is padding.
    return network, {
        "input_ids": torch.randint(5, 20000, (1, length)),
        "attention_mask": is_token.long()[None],
    }


def imitate_training(network: Any) -> None:
    """Fresh biases are all 0 and fresh scales all 1, so a compiler could drop them unnoticed."""
    for name, parameter in network.named_parameters():
        if (parameter == parameter.flatten()[0]).all():
            parameter.uniform_(*((-0.2, 0.2) if name.endswith("bias") else (0.5, 1.0)))
    norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = None  # The statistics become those of the one batch below.
    if norms:
        network.train()(torch.randn(4, *IMAGE))


def write(
    path: Path,
    network: Any,
    inputs: Feeds,
    dynamo: bool,
    axes: Sequence[dict[int, str]] = (),
    outputs: Sequence[str] = ("y",),
) -> None:
    """`axes` names the symbolic sizes of each input."""
    options: dict[str, Any] = {"external_data": False, "verbose": False}
    if axes and dynamo:
        sizes = torch.export.ShapesCollection()
        for tensor, names in zip(inputs.values(), axes, strict=True):
            sizes[tensor] = dict.fromkeys(names, torch.export.Dim.DYNAMIC)
        options["dynamic_shapes"] = sizes.dynamic_shapes(network, tuple(inputs.values()))
    elif axes:
        options["dynamic_axes"] = dict(zip(inputs, axes, strict=True))
    draft = path.with_suffix(".part")
    torch.onnx.export(
        network.eval(),
        tuple(inputs.values()),
        draft,
        input_names=list(inputs),
        output_names=list(outputs),
        opset_version=None if dynamo else 17,
        dynamo=dynamo,
        **options,
    )
    draft.rename(path)


def untrained(name: str, path: Path, dynamo: bool) -> Feeds:
    network, inputs = create(name.removesuffix("_symbolic"))
    if "/" not in name:
        imitate_training(network)
    if not name.endswith("_symbolic"):
        write(path, network, inputs, dynamo)
        return inputs
    # The newer exporter takes a size of 1 to be fixed.
    sample = {key: torch.cat([x] * (1 + dynamo)) for key, x in inputs.items()}
    axes = {0: "batch"} if "x" in inputs else {0: "batch", 1: "length"}
    write(path, network, sample, dynamo, [axes] * len(inputs))
    return inputs


def export(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    path = folder / f"{Path(name).name}.onnx"
    base = name.removesuffix("_dynamo")
    inputs = PRETRAINED.get(base, functools.partial(untrained, base))(path, base != name)
    np.savez(path.with_suffix(".npz"), **{key: value.numpy() for key, value in inputs.items()})


def main(folder: Path, names: list[str]) -> None:
    warnings.simplefilter("ignore")  # The tracer warns of every Python condition that it meets.
    torch.set_grad_enabled(False)
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        print(f"exporting {name}", file=sys.stderr)
        export(name, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
