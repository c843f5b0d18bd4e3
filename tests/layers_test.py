"""The folders of src/ form layers, and the costly dependencies stay where they belong."""

import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parent.parent
LAYERS = [
    *("support", "runtime", "target", "ir", "te", "schedule", "records", "lower", "codegen"),
    *("graph", "ops", "import", "strategy", "offload", "passes", "driver", "language"),
    *("runner", "tune", "cli"),
]
TYPE_DEFINITION = re.compile(r"(?:struct|class|enum class) ([\w:]+)(?: final)? [{:]")


def sources(folder):
    return [path for path in sorted((ROOT / folder).rglob("*")) if path.suffix in (".h", ".cpp")]


def includes(folder):
    """Each (file, header) under a folder of the repository."""
    found = [
        (str(path.relative_to(ROOT)), header)
        for path in sources(folder)
        for header in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE)
    ]
    assert found, f"{folder} includes nothing"
    return found


def layer_of(header):
    return header.split("/")[0] if (ROOT / "src" / header).exists() else None


def test_a_folder_includes_only_the_folders_below_it():
    upward = [
        (file, header)
        for file, header in includes("src")
        if layer_of(header) in LAYERS[LAYERS.index(Path(file).parts[1]) + 1 :]
    ]
    assert upward == []


def test_the_runner_needs_only_the_runtime():
    allowed = (None, "support", "runtime", "runner")
    assert [pair for pair in includes("src/runner") if layer_of(pair[1]) not in allowed] == []


def test_only_code_generation_sees_llvm():
    outside = [
        (file, header)
        for folder in ("include", "src", "python")
        for file, header in includes(folder)
        if header.startswith(("llvm/", "llvm-c/", "lld/"))
        and not file.startswith(("src/codegen/llvm/", "src/codegen/link"))
    ]
    assert outside == []


def test_schedules_know_a_machine_only_by_its_numbers():
    names = r"x86|\barm\b|is_arm|aarch|intel|\bamd|xeon|\bzen|znver|avx|vnni|neon|nvidia"
    pattern = re.compile(names + r"|target(\(\))?_?\.(has\(|cpu\b|triple|features)", re.IGNORECASE)
    assert [path.name for path in sources("src/strategy") if pattern.search(path.read_text())] == []


def test_public_headers_include_no_private_one():
    assert [pair for pair in includes("include") if layer_of(pair[1])] == []


def linked_types(path):
    """The full names of the types that a file defines outside any anonymous namespace."""
    scopes = []
    for line in path.read_text().splitlines():
        if opened := re.fullmatch(r"namespace ?(\S*) \{", line):
            scopes.append(opened[1])
        elif line.startswith("}  // namespace"):
            scopes.pop()
        elif all(scopes) and (defined := TYPE_DEFINITION.match(line)):
            yield "::".join([*scopes, defined[1]])


def test_no_two_types_share_a_name():
    """The linker would silently merge their inline functions."""
    paths = [path for folder in ("include", "src", "python") for path in sources(folder)]
    counts = Counter(name for path in paths for name in linked_types(path))
    assert "tw::Array" in counts
    assert [name for name, count in counts.items() if count > 1] == []
