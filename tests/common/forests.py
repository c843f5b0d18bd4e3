"""Models of one operator of ai.onnx.ml, and random trees for them."""

from collections import defaultdict

import numpy as np
from onnx import helper

from onnx_models import declare, make_model

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def ml_model(kind, inputs, open_rows=False, **attributes):
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    outputs = ["label", "scores"] if kind.endswith("Classifier") else ["y"]
    node = helper.make_node(kind, feeds, outputs, "it", domain="ai.onnx.ml", **attributes)
    model = make_model([node], feeds, outputs)
    opset = {"TreeEnsemble": 5, "LabelEncoder": 4}.get(kind, 3)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", opset))
    if open_rows:
        model.graph.input[0].CopyFrom(declare("x0", inputs[0], ["rows", *inputs[0].shape[1:]]))
    return model


def random_trees(prefix, count, targets, votes):
    """The attributes of trees over five features. A leaf votes for "all" targets, for "some", or
    for one that goes "by tree"."""
    lists = defaultdict(list)

    def add(family, **fields):
        for name, value in fields.items():
            lists[f"{family}_{name}"].append(value)

    def chosen(tree):
        if votes == "by tree":
            return [tree % targets]
        many = targets if votes == "all" else np.random.randint(1, min(targets, 2) + 1)
        return np.random.permutation(targets)[:many].tolist()

    for tree in range(count):
        depths = [0]
        for node, depth in enumerate(depths):  # The list grows meanwhile.
            splits = depth < 2 or (depth < 7 and np.random.random() < 0.6)
            add(
                "nodes",
                treeids=tree,
                nodeids=node,
                modes=MODES[np.random.randint(len(MODES))] if splits else "LEAF",
                featureids=np.random.randint(5),
                values=float(np.random.randint(-2, 3)),
                truenodeids=len(depths) if splits else 0,
                falsenodeids=len(depths) + 1 if splits else 0,
                missing_value_tracks_true=np.random.randint(2),
            )
            depths += [depth + 1] * 2 * splits
            for target in [] if splits else chosen(tree):
                add(prefix, treeids=tree, nodeids=node, ids=target, weights=np.random.normal())
    return dict(lists)
