"""Renders a conversation as transformers does, and remembers which of the text is the user's."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox

from tilewright._core import InvalidInput, InvalidModel, Unsupported


class _GenerationTag(jinja2.ext.Extension):
    """`{% generation %}` marks text for training, and changes nothing here."""

    tags = {"generation"}  # noqa: RUF012 - jinja2 declares it

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: object) -> NoReturn:
    raise InvalidInput(f"the chat template refuses these messages: {message}")


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _strings(list(value.items()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)
    elif not (value is None or isinstance(value, int | float)):
        raise InvalidInput(f"a conversation holds only what JSON can, not {type(value).__name__}")


@jinja2.pass_context
def _to_json(
    context: jinja2.runtime.Context,
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    text = json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
    for stand_in in context["_stand_ins"]:
        text = text.replace(json.dumps(stand_in)[1:-1], stand_in) if ensure_ascii else text
    return text


class ChatTemplate:
    """A template never sees a character of a message with which a control token could begin.

    It sees a stand-in, so however it cuts and joins the messages, they make no control token.
    """

    def __init__(self, source: str, named: Mapping[str, str], controls: Sequence[str]) -> None:
        if not source:
            raise Unsupported("the model has no chat template; `generate` continues a plain text")
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationTag, jinja2.ext.loopcontrols],
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _refuse
        environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
        try:
            self._template = environment.from_string(source)
        except (jinja2.TemplateSyntaxError, SyntaxError, RecursionError) as error:
            raise InvalidModel(f"the model's chat template is malformed: {error}") from None
        self._source = source
        self._named = dict(named)
        self._openers = sorted({token[0] for token in controls})
        self._danger = self._find_danger(controls)

    def _find_danger(self, controls: Sequence[str]) -> re.Pattern[str]:
        """Matches each character that needs a stand-in."""
        # Letters and spaces are too common to hide, except where a whole token follows.
        marks = [mark for mark in self._openers if not (mark.isalnum() or mark.isspace())]
        ways = [f"(?={re.escape(token)})" for token in controls if token[0] not in marks]
        if marks:
            # Templates look for tags such as </think> in messages, so those stay as they are.
            opener = "".join(map(re.escape, marks))
            tags = set(re.findall(rf"[{opener}][/A-Za-z_]+[>\]]", self._source))
            safe = [
                tag
                for tag in sorted(tags)
                if not any(token.startswith(tag) or tag.startswith(token) for token in controls)
            ]
            ways.append(f"(?=[{opener}])" + "".join(f"(?!{re.escape(tag)})" for tag in safe))
        return re.compile(f"(?:{'|'.join(ways) or '(?!)'}).", re.DOTALL)

    def _hide(self, value: Any, stand_ins: Mapping[str, str]) -> Any:
        if isinstance(value, str):
            return self._danger.sub(lambda match: stand_ins[match[0]], value)
        if isinstance(value, Mapping):
            return {self._hide(k, stand_ins): self._hide(v, stand_ins) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self._hide(item, stand_ins) for item in value]
        return value

    def render(self, variables: Mapping[str, Any]) -> list[tuple[str, bool]]:
        """The text in parts, each with whether it may spell control tokens."""
        taken = set(itertools.chain(self._source, *self._named.values(), *_strings(variables)))
        # Rare ideographs, which neither a change of case nor `repr` alters.
        spare = (chr(code) for code in range(0x20000, 0x2A6D0) if chr(code) not in taken)
        stand_ins = dict(zip(self._openers, spare, strict=False))
        if len(stand_ins) < len(self._openers):
            raise InvalidInput("the messages hold too many different rare characters")
        hidden = {stand_in: opener for opener, stand_in in stand_ins.items()}
        given = self._hide(variables, stand_ins)
        try:
            text = self._template.render(self._named | given | {"_stand_ins": list(hidden)})
        except InvalidInput as error:
            raise InvalidInput(str(error).translate(str.maketrans(hidden))) from None
        except jinja2.exceptions.SecurityError as error:
            raise InvalidModel(f"the model's chat template leaves its sandbox: {error}") from None
        except Exception as error:
            raise InvalidInput(f"the chat template fails on these messages: {error}") from error
        parts = re.split(f"([{''.join(hidden)}])", text) if hidden else [text]
        return [(hidden.get(part, part), part not in hidden) for part in parts]
