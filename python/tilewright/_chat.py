"""`tilewright chat`."""

import argparse
import contextlib
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from tilewright import _core
from tilewright._core import Error, InvalidInput
from tilewright._language import LanguageModel

# The keyword that each option sets, with its type, the name of its value and its help.
_SAMPLING = {
    "max_tokens": (int, "N", "The most tokens in an answer; default: until the context is full"),
    "temperature": (float, "X", "0 takes the likeliest token"),
    "top_k": (int, "N", "Keep the N likeliest tokens; 0 keeps all"),
    "top_p": (float, "X", "Keep the likeliest tokens until they have this probability"),
    "min_p": (float, "X", "Drop tokens under this share of the likeliest one's probability"),
    "repetition_penalty": (float, "X", "Over 1, discourage the tokens so far"),
    "seed": (int, "N", "Make the sampling repeat"),
}
_COMPILING = {
    "threads": (int, "N", "Default: TILEWRIGHT_NUM_THREADS, else every usable core"),
    "weights": (str, "float16|int8|int4", "Store the weights of products narrower"),
    "precision": (str, "tf32|float16|bfloat16", "Let products round operands where that is faster"),
    "optimize": (str, "speed|size|none", "Default: speed"),
    "records": (str, "FILE.jsonl", "The file that `tune` appends to"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\nRun `{self.prog} --help` for usage.\n")


def _parser() -> _Parser:
    parser = _Parser(
        "tilewright chat", description="Talk with a language model", allow_abbrev=False
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="A GGUF file, a folder, a library or a name on the Hub")
    add("--prompt", metavar="TEXT", help="Answer this and end; default: a line of input at a time")
    add("--system", metavar="TEXT", help="The system message")
    add("--stop", metavar="TEXT", action="append", help="End an answer here; may be repeated")
    for name, (kind, value, text) in (_SAMPLING | _COMPILING).items():
        add("--" + name.replace("_", "-"), type=kind, metavar=value, help=text)
    add("--target", metavar="TARGET", action="append", help="May be repeated; default: host")
    add("--cache", action=argparse.BooleanOptionalAction, help="Keep the compiled library")
    return parser


def _with_values_joined(arguments: Sequence[str]) -> list[str]:
    """argparse would take a text that begins with a dash for an option."""
    joined: list[str] = []
    for argument in arguments:
        is_text = bool(joined) and joined[-1] in ("--prompt", "--system", "--stop")
        joined.append(f"{joined.pop()}={argument}" if is_text else argument)
    return joined


def _answer(model: LanguageModel, messages: list[Any], options: dict[str, Any]) -> None:
    """Prints the answer, and appends as much of it as there was to the messages."""
    pieces: list[str] = []
    answer = model.chat(messages, **options)
    try:
        for piece in answer:
            pieces.append(piece)
            print(piece, end="", flush=True)
    finally:
        messages.append({"role": "assistant", "content": "".join(pieces)})
        print(flush=True)
    if answer.finish == "context":
        print(f"warning: the context of {model.context_length} tokens is full", file=sys.stderr)


def _converse(model: LanguageModel, messages: list[Any], options: dict[str, Any]) -> int:
    """Gives the exit status, which says whether a script's messages were all answered."""
    is_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    if is_terminal:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 - it lets `input` edit a line
        print("Ctrl-C ends an answer, and Ctrl-D the conversation.", file=sys.stderr)
    status = 0
    while True:
        turn = list(messages)
        try:
            line = input("> " if is_terminal else "").removeprefix("\ufeff").rstrip("\r")
            if line.strip():
                turn.append({"role": "user", "content": line})
                _answer(model, turn, options)
        except EOFError:
            return status
        except KeyboardInterrupt:
            print(file=sys.stderr)
        except InvalidInput as error:
            print(f"error: {error}", file=sys.stderr)
            status = int(not is_terminal)
        if len(turn) == len(messages) + 2:
            messages = turn


def main(arguments: Sequence[str]) -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for stream, errors in ((sys.stdin, "surrogateescape"), (sys.stdout, "replace")):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors=errors)
    parser = _parser()
    parsed = parser.parse_args(_with_values_joined(arguments))
    given = {key: value for key, value in vars(parsed).items() if value is not None}
    options = {name: given[name] for name in (*_SAMPLING, "stop") if name in given}
    compiling = {name: given[name] for name in (*_COMPILING, "target", "cache") if name in given}
    try:
        _core.GenerateOptions(**options)
        _core.Options(**compiling)
    except InvalidInput as error:
        parser.error(str(error))
    messages = [{"role": "system", "content": given["system"]}] if "system" in given else []
    try:
        model = LanguageModel(given["model"], **compiling)
        if "prompt" not in given:
            return _converse(model, messages, options)
        _answer(model, [*messages, {"role": "user", "content": given["prompt"]}], options)
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
