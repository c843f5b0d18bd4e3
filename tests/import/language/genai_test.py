"""A folder of ONNX Runtime GenAI takes and gives what any language model does."""

import onnx
import pytest

import tilewright as tw
from checkpoints import error_of, feed, our_logits
from genai_folders import TOKENS, reference_logits, write_folder


@pytest.mark.parametrize("ending", ["Mul(scores, cap)", "Mul(scores, scores)"])
def test_the_logits_are_those_of_onnx_runtime(tmp_path, ending):
    write_folder(tmp_path, ending)
    expected = reference_logits(tmp_path)
    model = tw.compile(tmp_path)
    assert error_of(our_logits(model, TOKENS, 4), expected) < 1e-4
    session = model.session()
    assert error_of(feed(session, TOKENS, [5, 1]), expected[[5, 1]]) < 1e-4
    with pytest.raises(tw.InvalidInput, match="context of 8"):
        feed(session, [1, 2, 3])
    with pytest.raises(tw.InvalidInput, match="out of range"):
        feed(session, [-1])
    session.truncate(2)
    assert error_of(feed(session, TOKENS[2:4]), expected[2:4]) < 1e-4


def test_a_cache_that_cannot_be_cut_back_is_computed_again(tmp_path):
    write_folder(tmp_path)
    decoder = onnx.load(tmp_path / "decoder.onnx")
    (attention,) = (node for node in decoder.graph.node if node.domain)
    attention.output[2] = "values"
    decoder.graph.node.append(onnx.helper.make_node("Tanh", ["values"], ["next_v0"]))
    onnx.save(decoder, tmp_path / "decoder.onnx")
    session = tw.LanguageModel(tmp_path).session()
    session.feed(TOKENS)
    session.truncate(2)
    assert error_of(session.feed(TOKENS[2:], True), reference_logits(tmp_path)[2:]) < 1e-4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"filename": "other.onnx"}, "has no other.onnx"),
        ({"num_hidden_layers": 2}, 'has no input "k1"'),
        ({"outputs": {}}, 'has no output "present.0.key"'),
    ],
)
def test_settings_that_contradict_the_decoder(tmp_path, settings, message):
    write_folder(tmp_path, **settings)
    with pytest.raises(tw.InvalidModel, match=message):
        tw.import_model(tmp_path)
