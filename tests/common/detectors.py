"""The detection operators in plain numpy, and a small SSD network that uses them."""

import numpy as np

import tilewright as tw


def priors(height, width, sizes, ratios, steps=(-1, -1), offsets=(0.5, 0.5)):
    step_y = steps[0] if steps[0] > 0 else 1 / height
    step_x = steps[1] if steps[1] > 0 else 1 / width
    shapes = [(size, size) for size in sizes]
    shapes += [(sizes[0] * ratio**0.5, sizes[0] / ratio**0.5) for ratio in ratios[1:]]
    boxes = []
    for i, j in np.ndindex(height, width):
        centre = np.array([(j + offsets[1]) * step_x, (i + offsets[0]) * step_y])
        halves = [np.array([w * height / width, h]) / 2 for w, h in shapes]
        boxes += [[*(centre - half), *(centre + half)] for half in halves]
    return np.float32([boxes])


def decode(classes, offsets, anchors, threshold=0.01, clip=True, variances=(0.1, 0.1, 0.2, 0.2)):
    """The rows of one image that reach the threshold."""
    low, high = anchors[0, :, :2], anchors[0, :, 2:]
    moves = offsets.reshape(-1, 4) * variances
    centre = (low + high) / 2 + moves[:, :2] * (high - low)
    half = np.exp(moves[:, 2:]) * (high - low) / 2
    boxes = np.hstack([centre - half, centre + half])
    scores = classes[1:].max(0)
    rows = np.column_stack([classes[1:].argmax(0), scores, boxes.clip(0, 1) if clip else boxes])
    return rows[scores >= np.float32(threshold)].astype(np.float32)


def suppress(boxes, scores, most_overlap, labels=None, considered=None):
    """The indices that are kept, best first."""
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    kept = []
    for i in np.argsort(-scores, kind="stable")[:considered]:
        rivals = [j for j in kept if labels is None or labels[i] == labels[j]]
        sides = np.minimum(boxes[i, 2:], boxes[rivals, 2:])
        shared = (sides - np.maximum(boxes[i, :2], boxes[rivals, :2])).clip(0).prod(1)
        if not (shared > most_overlap * (areas[i] + areas[rivals] - shared)).any():
            kept.append(i)
    return kept


def padded(rows, count):
    return np.concatenate([rows, np.full((count - len(rows), *rows.shape[1:]), -1, rows.dtype)])


def detect(
    classes, offsets, anchors, nms_threshold=0.5, force_suppress=False, nms_topk=None, **decoding
):
    results = []
    for image in zip(classes, offsets, strict=True):
        rows = decode(*image, anchors, **decoding)
        labels = None if force_suppress else rows[:, 0]
        kept = suppress(rows[:, 2:], rows[:, 1], nms_threshold, labels, nms_topk)
        results.append(padded(rows[kept], anchors.shape[1]))
    return np.stack(results)


def _convolve(x, weights, stride):
    wide = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(wide, (3, 3), (2, 3))
    return np.einsum("nchwyx,fcyx->nfhw", windows[:, :, ::stride, ::stride], weights)


def ssd(side=32, classes=4, threshold=0.4):
    """A graph with seeded weights and heads on two feature maps, its feeds, and its result."""
    random = np.random.default_rng(0)
    graph = tw.Graph()
    image = random.standard_normal((1, 3, side, side), np.float32)

    def layer(pair, filters, stride=1):
        value, array = pair
        weights = random.standard_normal((filters, array.shape[1], 3, 3), np.float32)
        weights /= 2 * array.shape[1] ** 0.5
        pads = {"pads_before": [1, 1], "pads_after": [1, 1]}
        value = tw.ops.conv2d(value, weights, strides=[stride] * 2, **pads)
        return value, _convolve(array, weights, stride)

    def head(pair, numbers):
        value, array = layer(pair, 4 * numbers)
        array = array.transpose(0, 2, 3, 1).reshape(1, -1, numbers)
        return tw.ops.reshape(tw.ops.transpose(value, perm=[0, 2, 3, 1]), shape=array.shape), array

    def joined(pairs):
        values, arrays = zip(*pairs, strict=True)
        return tw.ops.concat(values, axis=1), np.concatenate(arrays, 1)

    features = graph.input("image", image.shape, "float32"), image
    logits, moves, anchors = [], [], []
    for filters, sizes in ((8, None), (16, [0.2, 0.3]), (32, [0.5, 0.7])):
        value, array = layer(features, filters, stride=2)
        features = tw.ops.relu(value), array.clip(0)
        if sizes:
            logits.append(head(features, classes))
            moves.append(head(features, 4))
            shapes = {"sizes": sizes, "ratios": [1, 2, 0.5]}
            prior = tw.ops.multibox_prior(features[0], **shapes)
            anchors.append((prior, priors(*array.shape[2:], **shapes)))
    logits, moves, anchors = joined(logits), joined(moves), joined(anchors)

    scores = tw.ops.transpose(tw.ops.softmax(logits[0], axis=2), perm=[0, 2, 1])
    flat = tw.ops.reshape(moves[0], shape=[1, moves[1].size])
    graph.output("found", tw.ops.multibox_detection(scores, flat, anchors[0], threshold=threshold))
    powers = np.exp(logits[1]).transpose(0, 2, 1)
    expected = detect(powers / powers.sum(1), moves[1], anchors[1], threshold=threshold)
    return graph, {"image": image}, expected
