"""The post-processing of detectors, alone."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import tilewright as tw
from tflite_models import Tensor, assert_agree, constant, random_feeds, run_litert, single

BOXES = 150
OPTIONS = {
    "num_classes": 4,
    "max_detections": 12,
    "max_classes_per_detection": 1,
    "detections_per_class": 5,
    "nms_score_threshold": 0.0,
    "nms_iou_threshold": 0.3,
    "y_scale": 10.0,
    "x_scale": 8.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
    "_an_unknown_key": "is ignored",
}


def post_processor(columns=5, quantized=False, **changes):
    anchors = np.random.default_rng(0).integers(30, 130, (BOXES, 4), np.uint8)
    if quantized:
        inputs = [Tensor("uint8", (1, BOXES, n), 0.02, 120) for n in (4, columns)]
        inputs.append(constant(anchors, 0.004))
    else:
        inputs = [Tensor("float32", (1, BOXES, n)) for n in (6, columns)]
        inputs.append(constant(anchors * np.float32(0.004)))
    settings = {key: value for key, value in (OPTIONS | changes).items() if value is not None}
    return single("TFLite_Detection_PostProcess", inputs, [None] * 4, flexbuffers.Dumps(settings))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"quantized": True},
        {"columns": 4, "nms_score_threshold": 2.3},
        {"nms_score_threshold": 9.0},
        {"max_classes_per_detection": 2},
        {"max_detections": 200},
        {"use_regular_nms": True},
        {"use_regular_nms": True, "quantized": True, "max_detections": 30},
    ],
    ids=str,
)
def test_post_processing_agrees_with_litert(changes):
    model = post_processor(**changes)
    feeds = random_feeds(model)
    expected = run_litert(model, feeds)
    rows = int(expected[3][0]) * changes.get("max_classes_per_detection", 1)
    for output in expected[:3]:
        output[:, rows:] = 0  # LiteRT does not write them.
    assert_agree(tw.compile(model).run(feeds), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_classes": None}, '"num_classes" is missing'),
        ({"num_classes": 9}, "5 scores for 9 classes"),
        ({"max_detections": -1}, '"max_detections" cannot be -1'),
    ],
)
def test_wrong_options_are_named(changes, message):
    with pytest.raises(tw.InvalidModel, match=message):
        tw.compile(post_processor(**changes))


def test_non_max_suppression_agrees_with_litert():
    limits = [constant(25), *(constant(np.float32(value)) for value in (0.1, 0.5, 0))]
    inputs = [Tensor("float32", (40, 4)), Tensor("float32", (40,)), *limits]
    index = Tensor("int32")
    for model in (
        single("NON_MAX_SUPPRESSION_V4", inputs[:-1], [index, index]),
        single("NON_MAX_SUPPRESSION_V5", inputs, [index, None, index]),
    ):
        feeds = random_feeds(model)
        assert_agree(tw.compile(model).run(feeds), run_litert(model, feeds))
