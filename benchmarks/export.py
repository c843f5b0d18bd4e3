"""Writes NAME.onnx, with seeded weights, and an input NAME.npz: export.py FOLDER NAME...

A name is a decoder or encoder of `TRANSFORMERS`, or any of torchvision's classifiers. The suffix
"_symbolic" leaves the batch open, and the length of a text. A name with a slash, such as
"microsoft/resnet-50", is an image classifier on huggingface.co, and keeps its trained weights.
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers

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


def export(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    symbolic = name.endswith("_symbolic")
    network, inputs = create(name.removesuffix("_symbolic"))
    if "/" not in name:
        imitate_training(network)
    stem = Path(name).name
    axes = {0: "batch"} if "x" in inputs else {0: "batch", 1: "length"}
    np.savez(folder / f"{stem}.npz", **{key: value.numpy() for key, value in inputs.items()})
    draft = folder / f"{stem}.part"
    torch.onnx.export(
        network.eval(),
        tuple(inputs.values()),
        draft,
        input_names=list(inputs),
        output_names=["y"],
        dynamic_axes=dict.fromkeys([*inputs, "y"], axes) if symbolic else None,
        opset_version=17,
        dynamo=False,
    )
    draft.rename(folder / f"{stem}.onnx")


def main(folder: Path, names: list[str]) -> None:
    warnings.simplefilter("ignore")  # The tracer warns of every Python condition that it meets.
    torch.set_grad_enabled(False)
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        print(f"exporting {name}", file=sys.stderr)
        export(name, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
