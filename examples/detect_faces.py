"""Finds the faces in a photo with the SSD network UltraFace, and draws their boxes.

The network is models/onnx/version-RFB-320.onnx of the repository
Linzaer/Ultra-Light-Fast-Generic-Face-Detector-1MB. Suppression is added to its graph, so all the
work is done on the target.
"""

import argparse

import numpy as np
from PIL import Image, ImageDraw

import tilewright as tw

SIZE = (320, 240)
MAX_FACES = 100


def compile_detector(path: str, target: str) -> tw.Model:
    graph = tw.import_model(path)
    boxes, scores = graph.outputs["boxes"], graph.outputs["scores"]
    by_class = tw.ops.transpose(scores, perm=[0, 2, 1])
    faces = tw.ops.slice(by_class, starts=[0, 1, 0], shape=[1, 1, boxes.shape[1]], steps=[1, 1, 1])
    kept = tw.ops.non_max_suppression(
        boxes, faces, iou_threshold=0.3, score_threshold=0.7, limit=MAX_FACES
    )
    graph.output("kept", kept)
    return tw.compile(graph, target=target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photo")
    parser.add_argument("output")
    parser.add_argument("--target", default="host", help="host, opencl or cuda")
    options = parser.parse_args()

    photo = Image.open(options.photo).convert("RGB")
    pixels = np.asarray(photo.resize(SIZE, Image.Resampling.BILINEAR), np.float32)
    detector = compile_detector(options.model, options.target)
    scores, boxes, kept = detector.run({"input": (pixels.transpose(2, 0, 1)[None] - 127) / 128})

    for index in kept[kept >= 0]:
        box = (boxes[0, index] * (photo.size * 2)).round().astype(int).tolist()
        ImageDraw.Draw(photo).rectangle(box, outline=(0, 255, 0), width=3)
        print(f"{scores[0, index, 1]:.3f}", *box)
    photo.save(options.output)


if __name__ == "__main__":
    main()
