"""Imports an `ExportedProgram`: its weights, its state, and names for its inputs and outputs."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from tilewright._core import Graph, Unsupported
from tilewright._torch import private
from tilewright._torch.importer import Importer
from tilewright._torch.terms import MAX_SIZE

_STORED = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_STATE = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def import_program(program: ExportedProgram, size_names: Mapping[Any, str], copy: bool) -> Graph:
    """The program is functional. Unless `copy` is set, the graph shares its weights."""
    signature = program.graph_signature
    tensors = {**program.state_dict, **program.constants}
    changed = {spec.target for spec in signature.output_specs if spec.kind in _STATE}
    taken: set[str] = set()
    user_names = iter([_unique(name, taken) for name in _input_names(program)])
    names: dict[str, str] = {}  # By the program's name for a placeholder, or for a stored tensor.
    constants = {}
    copies: dict[int, torch.Tensor] = {}
    for spec in signature.input_specs:
        if spec.kind == InputKind.USER_INPUT:
            names[f"argument {spec.arg.name}"] = next(user_names)
        elif spec.kind in _STORED:
            name = names[spec.target] = _unique(spec.target, taken)
            if spec.target not in changed:
                tensor = tensors[spec.target]
                if copy and id(tensor) not in copies:
                    copies[id(tensor)] = tensor.detach().clone()
                constants[name] = copies.get(id(tensor), tensor)
        else:
            names[f"argument {spec.arg.name}"] = _unique(spec.arg.name, taken)

    importer = Importer()
    arguments = importer.declare(program.graph_module, [*names.values()], constants, size_names)
    _check_sizes(importer, program)
    results = importer.run_model(program.graph_module, arguments)

    paths = private.leaf_paths(program.call_spec.out_spec)
    output_names = iter(
        _joined(p if p and isinstance(p[0], str) else ("output", *p)) for p in paths
    )
    outputs, updates, state = {}, {}, []
    taken = set()
    for spec, result in zip(signature.output_specs, results, strict=True):
        if spec.kind == OutputKind.USER_OUTPUT:
            name = _unique(next(output_names), taken)
            if result is not None and not isinstance(result, str):
                outputs[name] = result
        elif spec.kind == OutputKind.USER_INPUT_MUTATION:
            updates[_unique(f"{names[f'argument {spec.target}']}.updated", taken)] = result
        elif spec.kind in _STATE:
            name = _unique(f"{names[spec.target]}.updated", taken)
            updates[name] = result
            state.append(
                (names[spec.target], name, private.plain_tensor(tensors[spec.target]).clone())
            )
        else:
            raise Unsupported(f"a result of the kind {spec.kind.name} is not supported")
    return importer.finish(outputs | updates, state)


def _input_names(program: ExportedProgram) -> list[str]:
    """The parameters of `forward`, and what leads from there to each tensor or number."""
    paths = private.leaf_paths(program.call_spec.in_spec)
    parameters = program.module_call_graph[0].signature.forward_arg_names
    if parameters is None:
        return [spec.arg.name for spec in program.graph_signature.input_specs[-len(paths) :]]
    return [
        _joined((key if is_keyword else parameters[key], *rest)) for is_keyword, key, *rest in paths
    ]


def _joined(path: Iterable[object]) -> str:
    return ".".join(map(str, path))


def _unique(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _check_sizes(importer: Importer, program: ExportedProgram) -> None:
    """Refuses a run with sizes for which the module might have done something else."""
    composer, symbols = importer.composer, importer.symbols
    composer.core.set_source("dynamic_shapes")
    for expr, bounds in program.range_constraints.items():
        if (size := symbols.find(expr)) is None or not expr.is_integer:
            continue
        prefix = f"the size {size} is {{}}, but the model was traced for"
        if bounds.lower > -MAX_SIZE:
            # Tracing assumes 2 or more of any size, but PyTorch runs its programs on 1 too.
            least = 1 if bounds.lower == 2 else int(bounds.lower)
            composer.require(size >= least, f"{prefix} {least} or more", size)
        if bounds.upper < MAX_SIZE:
            composer.require(size <= int(bounds.upper), f"{prefix} at most {bounds.upper}", size)
    for guard in private.guards(program):
        if (condition := symbols.find(guard)) is not None:
            composer.require(condition, f"the model was traced only for sizes where {condition}")
