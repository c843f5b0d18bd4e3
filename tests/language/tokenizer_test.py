"""Tokenizers agree with the tokenizers package, or are refused by name."""

import json
import random

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers

import tilewright as tw
from text_models import (
    CONTROLS,
    plain_bytes,
    random_texts,
    tokenizer_keys,
    trained,
    write_folder,
    write_text_gguf,
)

ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
MARKS = r" ?[^\s\p{L}\p{N}]+"
PATTERNS = {
    "qwen2": [ENDINGS, LEAD + r"\p{L}+", r"\p{N}", MARKS + r"[\r\n]*", SPACES],
    "llama-bpe": [ENDINGS, LEAD + r"\p{L}+", r"\p{N}{1,3}", MARKS + r"[\r\n]*", SPACES],
    "tekken": [
        *(f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*"),
        *(r"\p{N}", MARKS + r"[\r\n/]*", SPACES),
    ],
    "gpt-4o": [
        *(f"{LEAD}{UPPER}*{LOWER}+{ENDINGS}?", f"{LEAD}{UPPER}+{LOWER}*{ENDINGS}?"),
        *(r"\p{N}{1,3}", MARKS + r"[\r\n/]*", SPACES),
    ],
}
MARK = "\u2581"


def byte_level(*steps, normalizer=None, prefix=False, regex=False, **settings):
    last = pre_tokenizers.ByteLevel(add_prefix_space=prefix, use_regex=regex)
    splitter = pre_tokenizers.Sequence([*steps, last])
    return trained(normalizer, splitter, decoders.ByteLevel(), **settings)


def named(pre):
    if pre in ("gpt-2", "smollm"):
        digits = [pre_tokenizers.Digits(individual_digits=True)] * (pre == "smollm")
        return byte_level(*digits, regex=True)
    return byte_level(
        pre_tokenizers.Split(Regex("|".join(PATTERNS[pre])), "isolated"),
        normalizer=normalizers.NFC() if pre == "qwen2" else None,
        ignore_merges=pre in ("llama-bpe", "tekken"),
    )


def sentence_piece(normalizer=None, splitter=None, prefix=True, byte_fallback=True):
    steps = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()]
    decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * prefix)
    settings = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": byte_fallback}
    return trained(normalizer, splitter, decoder, 300, **settings)


def llama2():
    steps = [normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)]
    return sentence_piece(normalizers.Sequence(steps))


def with_added(tokenizer):
    tokenizer.add_tokens(
        [
            AddedToken("<think>", normalized=False, lstrip=True),
            AddedToken("|>", normalized=False, rstrip=True),
            AddedToken("then", single_word=True),
            AddedToken("\ud55c"),
            AddedToken("\n\n"),
        ]
    )
    return tokenizer


FOLDERS = {
    "qwen2": lambda: with_added(named("qwen2")),
    "prefix": lambda: byte_level(
        pre_tokenizers.Digits(), normalizer=normalizers.NFKD(), prefix=True, regex=True
    ),
    "kept matches": lambda: byte_level(
        pre_tokenizers.Split(Regex("|".join(PATTERNS["gpt-4o"][:-1])), "removed", invert=True),
        pre_tokenizers.Split(".", "removed"),
        normalizer=normalizers.NFKC(),
    ),
    "llama 2": llama2,
    "mistral": lambda: sentence_piece(
        splitter=pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    ),
    "gemma": lambda: sentence_piece(
        normalizers.Replace(" ", MARK),
        pre_tokenizers.Split(MARK, "merged_with_previous"),
        prefix=False,
    ),
    "unknowns": lambda: sentence_piece(splitter=pre_tokenizers.Metaspace(), byte_fallback=False),
}


def opened(path):
    return tw.LanguageModel(path, optimize="none")


def assert_agrees(ours, theirs, texts):
    for text in texts:
        ids = theirs.encode(text, add_special_tokens=False).ids
        assert ours.tokenize(text, special=True) == ids, text
        assert ours.detokenize(ids) == theirs.decode(ids, skip_special_tokens=False), text
    theirs.encode_special_tokens = True
    for text in texts:
        # The package also skips an added token that lies within a control token's spelling.
        if theirs.token_to_id("|>") is None or "<|im_" not in text:
            assert ours.tokenize(text) == theirs.encode(text, add_special_tokens=False).ids, text


@pytest.mark.parametrize("name", FOLDERS)
def test_a_tokenizer_json_gives_the_same_tokens(name, tmp_path):
    theirs = FOLDERS[name]()
    assert_agrees(opened(write_folder(tmp_path, theirs)), theirs, random_texts(300, name))


@pytest.mark.parametrize("pre", ["gpt-2", "smollm", *PATTERNS])
def test_a_gguf_names_its_pre_tokenizer(pre, tmp_path):
    theirs = named(pre)
    ours = opened(write_text_gguf(tmp_path / "model.gguf", tokenizer_keys(theirs, pre)))
    assert_agrees(ours, theirs, random_texts(300, pre))


def test_sentence_piece_joins_the_best_scoring_neighbours(tmp_path):
    keys = tokenizer_keys(llama2())
    tokens = keys["tokenizer.ggml.tokens"]
    keys["tokenizer.ggml.scores"] = scores = [
        -float(random.Random(t).randrange(20)) for t in tokens
    ]
    kinds = keys["tokenizer.ggml.token_type"]
    ids = {token: at for at, token in enumerate(tokens) if kinds[at] == 1}
    ours = opened(write_text_gguf(tmp_path / "model.gguf", keys))
    for text in filter(None, random_texts(200, 1)):
        parts = list(f" {text}".replace(" ", MARK))
        while joins := [
            (-scores[ids[parts[at] + parts[at + 1]]], at)
            for at in range(len(parts) - 1)
            if parts[at] + parts[at + 1] in ids
        ]:
            at = min(joins)[1]
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        spelt = [[p] if p in ids else [f"<0x{byte:02X}>" for byte in p.encode()] for p in parts]
        assert [tokens[token] for token in ours.tokenize(text)] == [t for s in spelt for t in s]


def test_no_merge_or_normalizer_makes_a_control_token(tmp_path):
    file = json.loads(plain_bytes().to_str())
    file["model"]["vocab"]["<s"] = len(file["model"]["vocab"])
    file["model"] |= {"merges": [["<", "s"], ["<s", ">"]], "ignore_merges": True}
    file["normalizer"] = {"type": "NFKC"}
    file["pre_tokenizer"]["use_regex"] = False
    for added in file["added_tokens"]:
        added["normalized"] = True
    ours = opened(write_folder(tmp_path, Tokenizer.from_str(json.dumps(file))))
    for text in ("<s>", "\uff1cs\uff1e"):
        assert min(ours.tokenize(text)) >= len(CONTROLS)
        assert ours.detokenize(ours.tokenize(text)) == "<s>"
    assert ours.tokenize("<s>", special=True) == [0]


def test_long_runs_and_odd_arguments(tmp_path):
    theirs = named("qwen2")
    ours = opened(write_folder(tmp_path, theirs))
    # Quadratic time would take minutes for any of these.
    for unit in ("a", " ", "\u0301\u0323", "7", " \n"):
        text = unit * 100_000 + "x"
        assert ours.tokenize(text) == theirs.encode(text).ids
    dice = random.Random(0)
    for ids in ([dice.randrange(theirs.get_vocab_size()) for _ in range(9)] for _ in range(500)):
        assert ours.detokenize(ids) == theirs.decode(ids, skip_special_tokens=False)
    with pytest.raises(tw.InvalidInput, match="not valid UTF-8"):
        ours.tokenize("a\ud800")
    with pytest.raises(tw.InvalidInput, match="must be a string, not bytes"):
        ours.tokenize(b"a")
    for token in (-1, ours.vocabulary_size, 2**32):
        with pytest.raises(tw.InvalidInput, match=f"there is no token {token}"):
            ours.detokenize([token])


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"normalizer": {"type": "Lowercase"}}, tw.Unsupported, 'normalizer "Lowercase"'),
        ({"pre_tokenizer": {"type": "Whitespace"}}, tw.Unsupported, 'pre-tokenizer "Whitespace"'),
        ({"model": {"type": "Unigram"}}, tw.Unsupported, 'tokenizer "Unigram"'),
        ({"decoder": {"type": "CTC"}}, tw.Unsupported, 'decoder "CTC"'),
        (
            {
                "pre_tokenizer": {
                    "type": "Split",
                    "pattern": {"Regex": r"\h"},
                    "behavior": "Isolated",
                }
            },
            tw.Unsupported,
            r"uses \\h",
        ),
        ({"model": {"vocab": {"a": 10**12}, "merges": []}}, tw.InvalidModel, '"a" is out of range'),
        ({"model": {"vocab": {"a": 9}, "merges": ["a b"]}}, tw.InvalidModel, 'token "b"'),
        ({"model": {"vocab": []}}, tw.InvalidModel, "malformed"),
    ],
)
def test_a_tokenizer_json_is_refused_by_name(change, error, words, tmp_path):
    file = write_folder(tmp_path, plain_bytes()) / "tokenizer.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(error, match=f"tokenizer.json: .*{words}"):
        tw.LanguageModel(tmp_path)


@pytest.mark.parametrize(
    ("key", "value", "error", "words"),
    [
        ("pre", "chameleon", tw.Unsupported, 'pre-tokenizer "chameleon"'),
        ("pre", None, tw.Unsupported, '"tokenizer.ggml.pre" is missing'),
        ("model", "rwkv", tw.Unsupported, 'tokenizer "rwkv"'),
        ("token_type", [1], tw.InvalidModel, "but 1 types"),
        ("eos_token_id", 9999, tw.InvalidModel, 'eos_token_id" is 9999'),
        ("merges", ["ab"], tw.InvalidModel, 'merge "ab"'),
    ],
)
def test_the_keys_of_a_gguf_are_refused_by_name(key, value, error, words, tmp_path):
    keys = tokenizer_keys(named("gpt-2"), "gpt-2") | {f"tokenizer.ggml.{key}": value}
    with pytest.raises(error, match=f"model.gguf: .*{words}"):
        tw.LanguageModel(write_text_gguf(tmp_path / "model.gguf", keys))


def test_a_model_without_a_tokenizer_takes_tokens(tmp_path):
    (write_folder(tmp_path, plain_bytes()) / "tokenizer.json").unlink()
    model = opened(tmp_path)
    assert model.session().feed([1, 2]).shape == (model.vocabulary_size,)
    with pytest.raises(tw.Unsupported, match=r"needs a tokenizer\.json"):
        model.generate("a")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_a_real_tokenizer_gives_the_same_tokens(name, tmp_path):
    import huggingface_hub

    theirs = Tokenizer.from_file(huggingface_hub.hf_hub_download(name, "tokenizer.json"))
    assert_agrees(opened(write_folder(tmp_path, theirs)), theirs, random_texts(3000, name))
