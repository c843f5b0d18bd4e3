"""The error for a call that a native function's parameters do not fit."""

import re

from tilewright import _core


class InvalidArgument(_core.InvalidInput, TypeError):
    """A call has too many arguments or too few, or one of the wrong name or type."""

    __module__ = "tilewright"


def refusal(complaint: str) -> InvalidArgument:
    """Rewords nanobind's complaint, which lists signatures and then the types that were given."""
    complaint = re.sub(r"\b(\w+(\.|::))+(?=[A-Za-z_])", "", complaint).replace("NoneType", "None")
    name, parameters, result = re.findall(r"^ +\d+\. (\w*)\((.*)\) -> (.*)", complaint, re.M)[-1]
    positional, _, keywords = complaint.rpartition("with types: ")[2].partition("kwargs = { ")
    given = [kind for kind in positional.split(", ") if kind]
    if name == "__new__" or (parameters.startswith("self") and given):
        owner, *given = given or [result]
        name = {"__new__": result, "__init__": owner}.get(name, name)
    given += [item.replace(": ", "=") for item in keywords.removesuffix(" }").split(", ") if item]

    taken = _plain_parameters(parameters)
    message = f"{name or 'property'}() cannot take ({', '.join(given)})"
    if not any(re.match(r"arg\d*\b", parameter) for parameter in taken):
        message += f"; it takes ({', '.join(taken)})"
    return InvalidArgument(message)


def _plain_parameters(parameters: str) -> list[str]:
    """Those after `self`, with a type only where it says something."""
    parameters = re.sub(r"\[.*?\]+", "", parameters)
    parameters = re.sub(r": object( \| None)?", "", parameters).replace(" = ", "=")
    return [
        parameter
        for parameter in parameters.split(", ")
        if parameter not in ("", "/", "self", "cls")
    ]
