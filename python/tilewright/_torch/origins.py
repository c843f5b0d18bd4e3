"""Tells users which part of their model a node comes from."""

import os
import re
from collections.abc import Mapping

import torch

from tilewright._torch.operators import operator_name

_MAX_PLACES = 5
_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n +(?!File ")(.*))?')


def name(node: torch.fx.Node) -> str:
    """With the path of its module, as in "layer1.0.conv1/convolution_1"."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path]
    path = re.sub(r"^L\['\w+'\]\.?", "", paths[-1]) if paths else ""
    return f"{path}/{node.name}" if path else str(node.name)


def place(node: torch.fx.Node) -> str:
    """The innermost line outside PyTorch, or else the node's name."""
    own = os.path.dirname(torch.__file__) + os.sep
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if not frame[0].startswith((own, "<eval_with_key>"))]
    if not frames:
        return f'node "{name(node)}"'
    file, line, code = frames[-1]
    return f"{file}:{line}" + (f": {code}" if code else "")


def describe(node: torch.fx.Node) -> str:
    return f"{operator_name(node.target)} ({place(node)})"


def list_missing(reasons: Mapping[torch.fx.Node, str]) -> str:
    places: dict[str, dict[str, None]] = {}
    for node, reason in reasons.items():
        places.setdefault(f"{operator_name(node.target)}: {reason}", {})[place(node)] = None
    lines = ["these operators are not supported:"]
    for title, found in places.items():
        lines += [f"  {title}", *(f"    {text}" for text in list(found)[:_MAX_PLACES])]
        if len(found) > _MAX_PLACES:
            lines.append(f"    and {len(found) - _MAX_PLACES} more")
    return "\n".join(lines)
