"""A tiny folder of ONNX Runtime GenAI, and the logits that ONNX Runtime gives for it."""

import json

import numpy as np
import onnx
import onnxruntime

DECODER = """<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
decoder (int64[b, s] ids, int64[b, t] attention_mask, int64[b, s] position_ids,
         float[b, 1, p, size] k0, float[b, 1, p, size] v0)
    => (float[b, s, 20] logits, float[b, 1, t, size] next_k0, float[b, 1, t, size] next_v0)
    <int64[1] one = {1}, float cap = {0.5}> {
  x = Gather(embeddings, ids)
  places = Gather(embeddings, position_ids)
  placed = Add(x, places)
  qkv = MatMul(placed, projection)
  lengths = ReduceSum(attention_mask, one)
  last = Sub(lengths, one)
  last32 = Cast<to = 6>(last)
  total = Size(attention_mask)
  total32 = Cast<to = 6>(total)
  y, next_k0, next_v0 = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
      qkv, "", "", k0, v0, last32, total32)
  scores = MatMul(y, head)
  logits = ENDING
}"""
TOKENS = [3, 19, 0, 7, 7, 12]


def write_folder(folder, ending="Mul(scores, cap)", **settings):
    model = onnx.parser.parse_model(DECODER.replace("ENDING", ending))
    for name, shape in {"embeddings": (20, 32), "projection": (32, 64), "head": (32, 20)}.items():
        weights = np.float32(np.random.randn(*shape) * 0.4)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, folder / "decoder.onnx", save_as_external_data=True, location="decoder.data")
    decoder = {
        "filename": "decoder.onnx",
        "head_size": 16,
        "num_key_value_heads": 1,
        "num_hidden_layers": 1,
        "inputs": {
            "input_ids": "ids",
            "past_key_names": "k%d",
            "past_value_names": "v%d",
        },
        "outputs": {"present_key_names": "next_k%d", "present_value_names": "next_v%d"},
    }
    config = {"context_length": 8, "vocab_size": 20, "decoder": decoder | settings}
    (folder / "genai_config.json").write_text(json.dumps({"model": config}))


def reference_logits(folder):
    empty = np.zeros((1, 1, 0, 16), np.float32)
    feeds = {"ids": np.int64([TOKENS]), "attention_mask": np.ones((1, len(TOKENS)), np.int64)}
    feeds |= {"position_ids": np.arange(len(TOKENS))[None]}
    feeds |= {"k0": empty, "v0": empty}
    return onnxruntime.InferenceSession(folder / "decoder.onnx").run(None, feeds)[0][0]
