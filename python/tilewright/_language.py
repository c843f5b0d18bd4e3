"""Language models: text in and out."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

from tilewright import _core, _hub
from tilewright._compile import compile, options_among

if TYPE_CHECKING:
    from tilewright._chat_template import ChatTemplate

Messages = Sequence[Mapping[str, Any]]


class LanguageModel:
    """A compiled language model with its tokenizer. Any number of threads may use it at once.

    `source` is a GGUF file, a checkpoint's folder, a library or a `Model` that was compiled from
    one, or a name on the Hugging Face Hub. The options are those of `compile`.
    """

    def __init__(self, source: str | os.PathLike[str] | _core.Model, **options: Any) -> None:
        for name in options.keys() - (compile.__kwdefaults__ or {}):
            raise TypeError(f"LanguageModel() got an unexpected keyword argument {name!r}")
        if not isinstance(source, _core.Model):
            checked = options_among(options)
            self._native = _core.open_language_model(_hub.local_path(source), checked)
        elif options:
            raise _core.InvalidInput("the model is compiled already, so no option can apply to it")
        else:
            self._native = _core.LanguageModel(source)

    @property
    def model(self) -> _core.Model:
        """The network alone, as `compile` gives it."""
        return self._native.model

    @property
    def context_length(self) -> int:
        return self._native.context_length

    @property
    def vocabulary_size(self) -> int:
        """How many logits a token has."""
        return self._native.vocabulary_size

    @property
    def end_tokens(self) -> list[int]:
        return self._native.end_tokens

    def tokenize(self, text: str, special: bool = False) -> list[int]:
        """Adds no token. Text that spells a control token stays text unless `special` is set."""
        return self._native.tokenize([(text, bool(special))])

    def detokenize(self, ids: Iterable[SupportsIndex]) -> str:
        """Bytes that are not UTF-8 become U+FFFD."""
        return self._native.detokenize(ids)

    def generate(
        self,
        prompt: str | Iterable[SupportsIndex],
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] | None = None,
    ) -> _core.Generation:
        """Continues a text or a list of tokens, as an iterator of text.

        What is not given is as the model's files recommend. If neither says how to sample, and
        there is no seed, the likeliest token is taken. The text ends before the first `stop`.
        """
        options = _core.GenerateOptions(
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
            seed=seed,
            stop=stop,
        )
        return self._native.generate(prompt, options)

    def chat(
        self,
        messages: Messages,
        *,
        tools: Messages | None = None,
        variables: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> _core.Generation:
        """Answers messages such as `{"role": "user", "content": "Hello"}`, as an iterator of text.

        `tools` and `variables`, such as `{"enable_thinking": False}`, go to the chat template. The
        other options are those of `generate`.
        """
        for name in options.keys() - (LanguageModel.generate.__kwdefaults__ or {}):
            raise TypeError(f"chat() got an unexpected keyword argument {name!r}")
        checked = _core.GenerateOptions(**options)
        return self._native.answer(self._render(messages, tools, variables), checked)

    def tokenize_chat(
        self,
        messages: Messages,
        *,
        tools: Messages | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> list[int]:
        """The prompt that `chat` would answer."""
        return self._native.tokenize(self._render(messages, tools, variables))

    def session(self) -> _core.LanguageSession:
        """A new, empty text, to feed tokens to."""
        return self._native.session()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the library, with the tokenizer and the template."""
        self.model.save(path)

    @functools.cached_property
    def _template(self) -> "ChatTemplate":
        from tilewright._chat_template import ChatTemplate  # jinja2 is slow to import.

        native = self._native
        return ChatTemplate(native.chat_template, native.named_tokens, native.control_tokens)

    def _render(
        self, messages: Messages, tools: Messages | None, variables: Mapping[str, Any] | None
    ) -> list[tuple[str, bool]]:
        if not isinstance(messages, list | tuple) or not messages:
            raise _core.InvalidInput(
                '`messages` must be a list such as [{"role": "user", "content": "Hello"}]'
            )
        for index, message in enumerate(messages):
            if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
                raise _core.InvalidInput(f'message {index} must be a mapping with a "role"')
            if message.get("content") is None and "tool_calls" not in message:
                raise _core.InvalidInput(f'message {index} has no "content"')
        usual = {"tools": tools, "documents": None, "add_generation_prompt": True}
        return self._template.render({**usual, **(variables or {}), "messages": messages})
