"""Whatever is not understood is refused by name. No file makes the readers crash or hang."""

import json
import struct

import numpy as np
import pytest
from safetensors.numpy import save_file

import tilewright as tw
from checkpoints import edit_config, feed, logits_at_once
from gguf_files import plain_llama, write_gguf

CONFIG = {
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "vocab_size": 40,
    "max_position_embeddings": 16,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
}
LAYER = [f"self_attn.{name}_proj" for name in "qkvo"]
LAYER += [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]


@pytest.fixture
def folder(workdir):
    shapes = {"embed_tokens": (40, 32), "norm": (32,)}
    shapes |= {f"layers.0.{name}_layernorm": (32,) for name in ("input", "post_attention")}
    shapes |= {f"layers.0.{name}": (32, 32) for name in LAYER}
    homes = {f"model.{name}.weight": SHARDS[i % 2] for i, name in enumerate(shapes)}
    tensors = dict(
        zip(homes, (np.ones(shape, np.float16) for shape in shapes.values()), strict=True)
    )
    for shard in SHARDS:
        save_file({name: tensors[name] for name in homes if homes[name] == shard}, shard)
    (workdir / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    (workdir / "config.json").write_text(json.dumps(CONFIG))
    return workdir


@pytest.fixture
def file(workdir):
    return write_gguf(workdir / "m.gguf", "llama", *plain_llama())


def refusal(path):
    with pytest.raises((tw.InvalidModel, tw.Unsupported)) as error:
        tw.import_model(path)
    assert str(error.value).startswith(str(path))
    return str(error.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "mamba"}, 'the model family "mamba" is not supported'),
        ({"model_type": None}, 'config.json has no "model_type"'),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, 'rotary scaling "dynamic"'),
        ({"rope_scaling": {"type": "ntk"}, "rope_parameters": {"rope_type": "default"}}, '"ntk"'),
        ({"rope_parameters": {"rope_type": "linear"}}, '"factor" is missing'),
        ({"partial_rotary_factor": 0.5}, "cannot rotate 8 of the 16"),
        ({"hidden_act": "mish"}, 'activation "mish"'),
        ({"quantization_config": {"quant_method": "awq"}}, 'quantized by "awq"'),
        ({"hidden_size": "32"}, '"hidden_size" must be a number'),
        ({"hidden_size": 1e300}, '"hidden_size" is 1e+300'),
        ({"num_attention_heads": 0}, '"num_attention_heads" is 0'),
        ({"num_key_value_heads": 3}, "2 heads cannot share 3"),
        ({"num_key_value_heads": 1}, 'k_proj.weight" has the shape [32, 32], but the settings'),
        ({"vocab_size": 41}, "call for [41, 32]"),
        ({"num_hidden_layers": 2}, '"model.layers.1.input_layernorm.weight" is missing'),
        ({"num_hidden_layers": 10**8}, "only 11 tensors"),
        ({"tie_word_embeddings": False}, '"lm_head.weight" is missing'),
        ({"attention_bias": True}, 'q_proj.bias" is missing'),
        ({"model_type": "qwen3", "num_key_value_heads": 2, "head_dim": 16}, "q_norm"),
    ],
)
def test_settings(folder, settings, message):
    edit_config(folder, **settings)
    assert message in refusal(folder)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", lambda text: text[:-9], "config.json: it is not valid JSON"),
        ("config.json", lambda text: text.decode().encode("utf-16"), "UTF-16"),
        ("config.json", lambda text: b'{"a":' * 99999 + b"0" + b"}" * 99999, "model_type"),
        ("model.safetensors.index.json", None, "has no model.safetensors"),
        ("model.safetensors.index.json", lambda text: text.replace(b': "m', b': "../m'), "no file"),
        ("model.safetensors.index.json", lambda text: text.replace(b"1-of", b"2-of"), "lacks"),
        (SHARDS[1], None, f"has no {SHARDS[1]}"),
        (SHARDS[1], lambda data: data[:-1], "truncated"),
        (SHARDS[1], lambda data: data[:40], "truncated"),
        (SHARDS[1], lambda data: b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (SHARDS[1], lambda data: data.replace(b"F16", b"I16"), "weight type I16"),
        (SHARDS[1], lambda data: data.replace(b"[32,32]", b"[32,16]"), "has 2048 bytes"),
    ],
)
def test_files_of_a_folder(folder, name, change, message):
    if change is None:
        (folder / name).unlink()
    else:
        (folder / name).write_bytes(change((folder / name).read_bytes()))
    assert message in refusal(folder)


def test_settings_as_an_editor_saves_them(folder):
    expected = str(tw.import_model(folder))
    text = json.dumps(
        CONFIG | {"hidden_size": 32.0, "rope_scaling": None}, indent=1, sort_keys=True
    )
    (folder / "config.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert str(tw.import_model(folder)) == expected


@pytest.mark.parametrize(
    ("architecture", "keys", "tensors", "message"),
    [
        ("rwkv6", {}, {}, 'the model family "rwkv6" is not supported'),
        ("llama", {"context_length": None}, {}, '"llama.context_length" is missing'),
        ("llama", {"rope.scaling.type": "ntk"}, {}, 'rotary scaling "ntk"'),
        ("llama", {"feed_forward_length": [32, 64]}, {}, "holds several values"),
        ("llama", {"feed_forward_length": 64}, {}, "call for [64, 32]"),
        ("llama", {}, {"rope_freqs.weight": np.ones(3, np.float32)}, "has 3 factors"),
        ("llama", {}, {"blk.1.ffn_norm.weight": np.ones(32, np.float32)}, "has no place"),
    ],
)
def test_keys_and_tensors(workdir, architecture, keys, tensors, message):
    plain_keys, plain_tensors = plain_llama()
    path = write_gguf(workdir / "m.gguf", architecture, plain_keys | keys, plain_tensors | tensors)
    assert message in refusal(path)


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (4, struct.pack("<I", 1), "version 1"),
        (4, struct.pack(">I", 3), "big-endian"),
        (8, struct.pack("<Q", 2**62), f"{2**62} tensors do not fit"),
        (16, struct.pack("<Q", 2**40), f"{2**40} keys do not fit"),
        (24, struct.pack("<Q", 2**64 - 1), "bytes do not fit"),
    ],
)
def test_the_header(file, offset, value, message):
    data = file.read_bytes()
    file.write_bytes(data[:offset] + value + data[offset + len(value) :])
    assert message in refusal(file)


def test_a_file_cut_anywhere(file):
    data = file.read_bytes()
    for length in [*range(4, 900, 7), len(data) // 2, len(data) - 1]:
        file.write_bytes(data[:length])
        assert "truncated" in refusal(file)


def test_a_split_file(workdir):
    model = plain_llama()
    whole = logits_at_once(write_gguf(workdir / "m.gguf", "llama", *model).read_bytes(), [1, 2])
    write_gguf(workdir / "s.gguf", "llama", *model, split_max_tensors=4)
    parts = sorted(workdir.glob("s-0000?-of-00003.gguf"))
    for part in parts[:2]:
        assert np.array_equal(logits_at_once(part, [1, 2]), whole)
    parts[2].write_bytes(parts[1].read_bytes())
    assert f"{parts[2]}: it is not part 3" in refusal(parts[0])
    parts[2].unlink()
    assert f"the part {parts[2]} is missing" in refusal(parts[0])
    assert "one of 3 parts" in refusal(parts[0].rename("renamed.gguf"))


def test_runs_at_the_limits(file):
    session = tw.compile(file).session()
    tokens = list(range(16))
    expected = feed(session, tokens)
    session.reset()
    assert feed(session, tokens[:14], []).shape == (0, 40)
    assert feed(session, []).shape == (0, 40)
    for bad in ([40], [-1]):
        with pytest.raises(tw.InvalidInput, match="a token is out of range: the vocabulary has 40"):
            feed(session, bad)
    with pytest.raises(tw.InvalidInput, match=r"wanted.*out of range"):
        feed(session, [1], [1])
    with pytest.raises(tw.InvalidInput, match=r"3 tokens after 14 .* context of 16"):
        feed(session, [1, 2, 3])
    np.testing.assert_allclose(feed(session, tokens[14:], [1, 0]), expected[[15, 14]], atol=2e-2)


@pytest.mark.parametrize("name", ["m.gguf", "config.json", SHARDS[0]])
def test_mutated_headers(folder, file, name):
    original = (folder / name).read_bytes()
    header = min(len(original), 900 if name == "m.gguf" else 600)
    refused = 0
    for _ in range(150):
        data = bytearray(original)
        for position in np.random.randint(0, header, np.random.randint(1, 3)):
            data[position] = np.random.choice([0, 1, 0x7F, 0xFF, *b"09-e", data[position] ^ 2])
        (folder / name).write_bytes(data)
        try:
            tw.import_model(file if name == "m.gguf" else folder)
        except (tw.InvalidModel, tw.Unsupported):
            refused += 1
    assert 75 < refused < 150
