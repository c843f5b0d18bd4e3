"""Architectures as their libraries define them, made small, with open sizes, against eager mode."""

import pytest
import torch
from torch import nn
from torchvision import models
from torchvision.models.detection import backbone_utils

import tilewright as tw
from checkpoints import import_transformers
from torch_models import assert_same

hf = import_transformers()
SIZES = {"num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 32}
TEXT = {**SIZES, "intermediate_size": 48, "vocab_size": 100, "max_position_embeddings": 64}
PAIR = {
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
    **{f"{token}_token_id": 1 for token in ("pad", "bos", "eos", "decoder_start")},
    "d_model": 32,
    "vocab_size": 100,
}


# Each gives, for a batch and a length, the inputs by name and the names of their open axes.


def images(name="x", size=32):
    return lambda batch, _: {name: (torch.randn(batch, 3, size, size), {0: "batch"})}


def any_images(batch, length):
    pixels = torch.randn(batch, 3, 64 + 3 * length, 70 + length)
    return {"x": (pixels, {0: "batch", 2: "height", 3: "width"})}


def ids(batch, length, name="length"):
    return torch.randint(2, 100, (batch, length)), {0: "batch", 1: name}


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, length - 2 :] = 0
    return {"input_ids": ids(batch, length), "attention_mask": (mask, {0: "batch", 1: "length"})}


def text_pair(batch, length):
    return text(batch, length) | {"decoder_input_ids": ids(batch, length - 2, "target")}


def speech(batch, length):
    features = (torch.randn(batch, 8, 24), {0: "batch"})
    return {"input_features": features, "decoder_input_ids": ids(batch, length)}


def sound(batch, length):
    return {"input_values": (torch.randn(batch, 40 * length), {0: "batch", 1: "samples"})}


def captioned(batch, length):
    return text(batch, length) | images("pixel_values")(batch, length)


def steps(batch, length):
    return {"input": (torch.randn(batch, length, 16), {0: "batch", 1: "length"})}


def convnext():
    blocks = [models.convnext.CNBlockConfig(16, 32, 1), models.convnext.CNBlockConfig(32, None, 1)]
    return models.ConvNeXt(blocks, num_classes=10, layer_scale=0.5)


def efficientnet():
    block, fused = models.efficientnet.MBConvConfig, models.efficientnet.FusedMBConvConfig
    return models.EfficientNet([fused(2, 3, 1, 16, 16, 1), block(4, 5, 2, 16, 24, 2)], 0.2)


def mobilenet_v3():
    block = models.mobilenetv3.InvertedResidualConfig
    rows = [(16, 3, 16, 16, True, "RE", 2), (16, 5, 48, 24, True, "HS", 2)]
    return models.MobileNetV3([block(*row, 1, 1.0) for row in rows], 32)


def feature_pyramid():
    body = models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1])
    return backbone_utils.BackboneWithFPN(body, {"layer1": "0", "layer2": "1"}, [64, 128], 16)


def clip():
    vision = {**SIZES, "intermediate_size": 48, "image_size": 32, "patch_size": 8}
    words = {**TEXT, "eos_token_id": 2, "bos_token_id": 0}
    return hf.CLIPModel(hf.CLIPConfig(text_config=words, vision_config=vision, projection_dim=16))


def whisper():
    config = hf.WhisperConfig(num_mel_bins=8, max_source_positions=12, **PAIR)
    return hf.WhisperForConditionalGeneration(config)


def wav2vec2():
    front = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    places = {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    return hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(intermediate_size=48, **SIZES, **front, **places))


def t5():
    config = hf.T5Config(vocab_size=100, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4)
    return hf.T5ForConditionalGeneration(config)


def decoder(family, **options):
    config = getattr(hf, f"{family}Config")(num_key_value_heads=2, head_dim=8, **TEXT, **options)
    return getattr(hf, f"{family}ForCausalLM")(config)


def encoder_layers():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    return nn.Sequential(nn.TransformerEncoder(layer, 2))


ARCHITECTURES = {
    "resnet": (lambda: models.ResNet(models.resnet.Bottleneck, [1, 1, 1, 1]), images()),
    "mobilenet_v2": (lambda: models.mobilenet_v2(width_mult=0.25), images()),
    "mobilenet_v3": (mobilenet_v3, images()),
    "efficientnet": (efficientnet, images()),
    "convnext": (convnext, images()),
    "densenet": (lambda: models.DenseNet(8, (2, 2), 16), images()),
    "shufflenet": (lambda: models.ShuffleNetV2([2, 2, 2], [8, 16, 32, 64, 64]), images()),
    "squeezenet": (lambda: models.squeezenet1_1(num_classes=10), any_images),
    "vit": (lambda: models.VisionTransformer(32, 8, 2, 2, 32, 48), images()),
    "swin": (lambda: models.SwinTransformer([2, 2], 16, [2, 2], [2, 2], [4, 4]), images(size=28)),
    "lraspp": (
        lambda: models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None),
        images("input", 64),
    ),
    "feature_pyramid": (feature_pyramid, any_images),
    "bert": (lambda: hf.BertModel(hf.BertConfig(**TEXT)), text),
    "roberta": (lambda: hf.RobertaForMaskedLM(hf.RobertaConfig(**TEXT)), text),
    "gpt2": (lambda: hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=100, **SIZES)), text),
    "llama": (lambda: decoder("Llama"), text),
    "qwen3": (lambda: decoder("Qwen3"), text),
    "gemma2": (lambda: decoder("Gemma2", sliding_window=4), text),
    "t5": (t5, text_pair),
    "bart": (lambda: hf.BartForConditionalGeneration(hf.BartConfig(**PAIR)), text_pair),
    "whisper": (whisper, speech),
    "wav2vec2": (wav2vec2, sound),
    "clip": (clip, captioned),
    "lstm": (lambda: nn.LSTM(16, 24, 2, batch_first=True, bidirectional=True), steps),
    "transformer_encoder": (encoder_layers, steps),
}
QUICK = ("convnext", "llama", "lstm")


def vary(module):
    """Weights that keep the signal's size, and no neutral scale or shift that could hide a slip."""
    for name, tensor in module.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if tensor.dim() > 1:
            tensor.normal_(std=tensor[0].numel() ** -0.5)
        else:
            tensor.uniform_(*((-0.2, 0.2) if "bias" in name or "mean" in name else (0.5, 1)))
    return module.eval()


def assert_agrees_at_other_sizes(module, make_inputs, sizes):
    tensors, axes = ({k: v[i] for k, v in make_inputs(2, 6).items()} for i in range(2))
    model = tw.compile(module, example_inputs=tensors, dynamic_shapes=axes)
    for batch, length in sizes:
        feeds = {name: tensor for name, (tensor, _) in make_inputs(batch, length).items()}
        with torch.no_grad():
            assert_same(model.run(feeds), module(**feeds), 1e-4)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in ARCHITECTURES]
)
def test_an_architecture_agrees_with_eager_mode_at_other_sizes(name):
    torch.manual_seed(0)
    build, make_inputs = ARCHITECTURES[name]
    assert_agrees_at_other_sizes(vary(build()), make_inputs, [(1, 3), (3, 21)])


@pytest.mark.slow
def test_pretrained_minilm_embeds_sentences_as_pytorch_does():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    module = hf.AutoModel.from_pretrained(name, use_kernels=False)
    tokenize = hf.AutoTokenizer.from_pretrained(name)
    example = dict(tokenize(["An example."], return_tensors="pt"))
    axes = {key: {0: "batch", 1: "length"} for key in example}
    model = tw.compile(module, example_inputs=example, dynamic_shapes=axes)
    sentences = ["A cat sits on the mat.", "The kitten is lying on a small rug.", "Taxes rose."]
    feeds = dict(tokenize(sentences, padding=True, return_tensors="pt"))
    results = model.run(feeds)
    with torch.no_grad():
        assert_same(results, module(**feeds), 1e-5)
    cat, kitten, taxes = (results[0] * feeds["attention_mask"].numpy()[..., None]).sum(1)
    assert cat @ kitten > 3 * abs(cat @ taxes)


@pytest.mark.slow
def test_pretrained_whisper_decodes_as_pytorch_does():
    name = "openai/whisper-tiny"
    module = hf.WhisperForConditionalGeneration.from_pretrained(name, use_kernels=False)
    extract = hf.WhisperFeatureExtractor.from_pretrained(name)
    time = torch.arange(48_000) / 16_000
    chirp = torch.sin(2000 * time**2).numpy()
    features = extract(chirp, sampling_rate=16_000, return_tensors="pt").input_features
    feeds = {"input_features": features, "decoder_input_ids": torch.tensor([[50258]])}
    axes = {"input_features": None, "decoder_input_ids": {1: "length"}}
    model = tw.compile(module, example_inputs=feeds, dynamic_shapes=axes)
    for tokens in ([50258], [50258, 50259, 50359, 50363, 440, 1626]):
        feeds["decoder_input_ids"] = torch.tensor([tokens])
        results = model.run(feeds)
        with torch.no_grad():
            expected = module(**feeds)
        assert_same(results, expected, 1e-3)
        assert results[0].argmax(-1).tolist() == expected.logits.argmax(-1).tolist()
