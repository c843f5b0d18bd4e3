"""Models by their names on the Hugging Face Hub."""

import glob
import os
import re

from tilewright._core import InvalidInput, Unsupported

_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/(.+\.gguf))?", re.ASCII)
_FILE_ENDINGS = (".gguf", ".so", ".onnx", ".tflite", ".safetensors", ".bin", ".pb", ".pt", ".pth")
_CHECKPOINT = [
    *("config.json", "generation_config.json", "genai_config.json", "chat_template.jinja"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("model*.safetensors", "model.safetensors.index.json", "model.onnx*"),
]


def local_path(source: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Downloads "OWNER/NAME" or "OWNER/NAME/FILE.gguf". Anything else is a path already."""
    if not isinstance(source, str):
        return source
    name = _NAME.fullmatch(source)
    if not name or name[1].endswith(_FILE_ENDINGS) or os.path.lexists(source.partition("/")[0]):
        return source
    try:
        import huggingface_hub
    except ImportError as error:
        raise Unsupported(
            f"{source} is no file or folder, and downloading it needs huggingface_hub: "
            'pip install "tilewright[language]"'
        ) from error
    repository, file = name.groups("")
    parts = re.sub(r"-\d{5}(-of-\d{5}\.gguf)$", r"-*\1", glob.escape(file))
    try:
        folder: str = huggingface_hub.snapshot_download(
            repository, allow_patterns=[parts] if file else _CHECKPOINT
        )
    except Exception as error:
        raise InvalidInput(
            f"{source} is no file or folder, and cannot be downloaded: {error}"
        ) from error
    needed = [file] if file else ["config.json", "genai_config.json"]
    if not any(os.path.exists(os.path.join(folder, one)) for one in needed):
        raise InvalidInput(
            f"{repository} has no {file}"
            if file
            else f"{repository} has no config.json; name a GGUF file as {repository}/FILE.gguf"
        )
    return os.path.join(folder, file) if file else folder
