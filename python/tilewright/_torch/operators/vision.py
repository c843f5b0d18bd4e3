"""The operators of torchvision's detectors."""

from typing import Any

import torch

from tilewright._torch.call import Call, Table
from tilewright._torch.terms import Term, fixed

table = Table("torchvision")


@table("nms")
def suppress(_: Call, boxes: Term, scores: Term, overlap: float) -> Term:
    by_class = scores.reshape([1, 1, scores.shape[0]])
    kept = boxes.unsqueeze(0).onnx(
        "NonMaxSuppression", by_class, scores.shape[0], boxes.like(overlap)
    )
    return kept.take(1, 2)


@table("roi_align")
def roi_align(_: Call, x: Term, regions: Term, scale: float, *how: Any) -> Term:
    height, width, samples, aligned = how
    return x.onnx(
        "RoiAlign",
        regions.slice(1, 1, 4),
        regions.take(1, 0).cast(torch.int64),
        spatial_scale=float(fixed(scale, "the scale")),
        output_height=height,
        output_width=width,
        sampling_ratio=max(samples, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


@table("deform_conv2d")
def deform_conv(
    _: Call, x: Term, weights: Term, offsets: Term, mask: Term, bias: Term, *how: Any
) -> Term:
    *geometry, groups, offset_groups, has_mask = how
    return x.onnx(
        "DeformConv",
        weights,
        offsets,
        bias,
        mask if has_mask else None,
        strides=geometry[:2],
        pads=geometry[2:4] * 2,
        dilations=geometry[4:],
        group=groups,
        offset_group=offset_groups,
    )
