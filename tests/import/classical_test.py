"""The operators of ai.onnx.ml, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import numpy_helper

import tilewright as tw
from forests import MODES, ml_model, random_trees
from onnx_models import assert_agree, floats, reference_session

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


def check(kind, inputs, rows=None, target="host", **attributes):
    """With `rows`, the first size is open, and the model runs on that many rows of its input."""
    model = ml_model(kind, inputs, rows is not None, **attributes)
    reference, compiled = reference_session(model), tw.compile(model, target=target)
    for count in rows or [None]:
        feeds = {f"x{i}": x[:count] for i, x in enumerate(inputs)}
        assert_agree(compiled.run(feeds), reference.run(None, feeds))


def samples(rows, dtype=np.float32):
    """They often equal a threshold, and some are missing."""
    x = np.random.randint(-3, 4, (rows, 5)).astype(dtype)
    if x.dtype.kind == "f":
        for special in (np.nan, np.inf, -np.inf):
            x[np.random.random(x.shape) < 0.05] = special
    return x


def listed(*shape):
    return floats(*shape).ravel().tolist()


@pytest.mark.parametrize(
    ("function", "targets", "votes"),
    [("SUM", 1, "all"), ("AVERAGE", 11, "all"), ("MIN", 3, "some"), ("MAX", 4, "by tree")],
)
def test_tree_regressor_on_any_number_of_rows(function, targets, votes):
    trees = random_trees("target", 11, targets, votes)
    options = {"aggregate_function": function, "n_targets": targets, "base_values": listed(targets)}
    check("TreeEnsembleRegressor", [samples(700)], [1, 7, 8, 21, 700], **trees, **options)


def test_a_repeated_vote_for_a_lone_target_counts_once():
    trees = random_trees("target", 3, 1, "all")
    trees |= {name: values * 2 for name, values in trees.items() if name.startswith("target")}
    check("TreeEnsembleRegressor", [samples(20)], n_targets=1, **trees)


def test_trees_on_a_gpu():
    trees = random_trees("target", 11, 3, "some")
    check("TreeEnsembleRegressor", [samples(700)], [3, 700], "opencl", n_targets=3, **trees)


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_trees_compare_other_types(dtype):
    trees = random_trees("class", 5, 3, "all")
    x = samples(30, dtype)
    if dtype == np.float64:
        x += np.random.choice([-1e-12, 0, 1e-12], x.shape)
        for name in ("nodes_values", "class_weights"):
            trees[name + "_as_tensor"] = numpy_helper.from_array(np.array(trees.pop(name)))
    check("TreeEnsembleClassifier", [x], classlabels_int64s=[4, 9, 2], **trees)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_classes_without_votes(transform):
    trees = random_trees("class", 2, 5, "some")
    if transform == "SOFTMAX":
        trees["base_values"] = listed(5)
    options = {"classlabels_int64s": [4, 9, 2, 7, 1], "post_transform": transform}
    check("TreeEnsembleClassifier", [samples(40)], **trees, **options)


@pytest.mark.parametrize("bases", [0, 1, 2])
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize(("targets", "signed"), [(1, False), (1, True), (2, True)])
def test_trees_with_two_classes(targets, signed, transform, bases):
    trees = random_trees("class", 3, targets, "some")
    if not signed:
        trees["class_weights"] = [abs(weight) / 4 for weight in trees["class_weights"]]
    if bases:
        trees["base_values"] = [0.125, -0.25][:bases]
    options = {"classlabels_int64s": [3, 8], "post_transform": transform}
    check("TreeEnsembleClassifier", [samples(40)], **trees, **options)


def chain(depth):
    """A tree of opset 5 in which branch i sends what is at most i to leaf i."""
    return {
        "n_targets": 1,
        "tree_roots": [0],
        "nodes_featureids": [0] * depth,
        "nodes_modes": numpy_helper.from_array(np.zeros(depth, np.uint8)),
        "nodes_splits": numpy_helper.from_array(np.arange(depth, dtype=np.float32)),
        "nodes_truenodeids": list(range(depth)),
        "nodes_trueleafs": [1] * depth,
        "nodes_falsenodeids": list(range(1, depth + 1)),
        "nodes_falseleafs": [0] * (depth - 1) + [1],
        "leaf_targetids": [0] * (depth + 1),
        "leaf_weights": numpy_helper.from_array(np.arange(depth + 1, dtype=np.float32)),
    }


def test_a_deep_lopsided_tree():
    depth = 50_000
    x = np.random.uniform(-10, depth + 5000, (19, 1)).astype(np.float32)
    (y,) = tw.compile(ml_model("TreeEnsemble", [x], **chain(depth))).run({"x0": x})
    np.testing.assert_array_equal(y, np.clip(np.ceil(x), 0, depth))


def test_membership_in_sets():
    sets = [np.random.permutation(40)[:size] for size in (1, 2, 7, 20)]
    members = np.concatenate([[*each, np.nan] for each in sets]).astype(np.float32)
    tree = chain(4) | {
        "nodes_modes": numpy_helper.from_array(np.full(4, len(MODES), np.uint8)),
        "nodes_missing_value_tracks_true": [0, 0, 1, 0],
        "membership_values": numpy_helper.from_array(members),
    }
    x = np.array([*range(40), 0.5, np.nan], np.float32)[:, None]
    expected = [next((i for i, s in enumerate(sets) if v in s), 4) for v in x[:-1, 0]]
    (y,) = tw.compile(ml_model("TreeEnsemble", [x], **tree)).run({"x0": x})
    assert y.ravel().tolist() == [*expected, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_falsenodeids": [1, 0, 3]}, "cycle"),
        ({"nodes_falsenodeids": [1, 7, 3]}, "no node 7"),
        ({"nodes_truenodeids": [0, 1, 9]}, "does not exist"),
        ({"tree_roots": [3]}, "does not exist"),
        ({"nodes_featureids": [0, 2, 0]}, "feature 2, but the input has only 1"),
        ({"nodes_featureids": [0, -1, 0]}, "feature -1"),
        ({"leaf_targetids": [0, 0, 1, 0]}, "target 1, but there are 1"),
        ({"nodes_trueleafs": [1]}, '"nodes_trueleafs" has 1 values, but 3'),
    ],
)
def test_a_malformed_tree_is_refused(change, message):
    with pytest.raises(tw.InvalidModel, match=f'"it".*{message}'):
        tw.compile(ml_model("TreeEnsemble", [floats(2, 1)], **chain(3) | change))


@pytest.mark.parametrize(
    ("scores", "labels", "transform"),
    [(3, [5, 1, 2], "SOFTMAX"), (2, [5, 1], "LOGISTIC"), (1, [5, 1], "NONE")],
)
def test_linear_classifier(scores, labels, transform):
    options = {"coefficients": listed(scores, 4), "intercepts": listed(scores)}
    options |= {"classlabels_ints": labels, "post_transform": transform}
    check("LinearClassifier", [floats(20, 4)], **options)


def test_linear_regressor_with_probits():
    options = {"coefficients": (floats(8) / 30).tolist(), "intercepts": [0.25, 0.75], "targets": 2}
    check("LinearRegressor", [floats(9, 4) / 2], post_transform="PROBIT", **options)


@pytest.mark.parametrize(
    ("kernel", "classes", "probabilities", "target"),
    [
        ("RBF", 4, True, "host"),
        ("RBF", 2, False, "host"),
        ("POLY", 3, False, "host"),
        ("SIGMOID", 2, True, "host"),
        ("LINEAR", 3, True, "opencl"),
    ],
)
def test_svm_classifier(kernel, classes, probabilities, target):
    counts = [3, 1, 4, 2][:classes]
    pairs = classes * (classes - 1) // 2
    options = {"prob_a": listed(pairs), "prob_b": listed(pairs)} if probabilities else {}
    check(
        "SVMClassifier",
        [floats(20, 4)],
        target=target,
        classlabels_ints=[7, 3, 5, 1][:classes],
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 3.0],
        vectors_per_class=counts,
        support_vectors=listed(sum(counts), 4),
        coefficients=listed(classes - 1, sum(counts)),
        rho=(floats(pairs) / 10).tolist(),
        **options,
    )


def test_svm_classifier_without_support_vectors():
    options = {"coefficients": listed(2, 4), "rho": [0.1], "kernel_params": [0.0] * 3}
    check("SVMClassifier", [floats(20, 4)], classlabels_ints=[7, 3], **options)


@pytest.mark.parametrize(("supports", "one_class"), [(6, 0), (6, 1), (0, 0)])
def test_svm_regressor(supports, one_class):
    options = {"kernel_type": "RBF", "support_vectors": listed(supports, 4)} if supports else {}
    options |= {"coefficients": listed(supports or 4), "rho": [0.1], "kernel_params": [0.3, 0, 3.0]}
    check("SVMRegressor", [floats(20, 4)], n_supports=supports, one_class=one_class, **options)


NUMBERS = np.array([[0, 0, 0], [-1, -4, -2], [3, 7, -2], [2, 1, 7]], np.float32)
GAPS = np.where(NUMBERS == 7, np.nan, NUMBERS)
INTEGERS = NUMBERS.astype(np.int64)


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes"),
    [
        ("Scaler", [NUMBERS], {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 2.0, -1.0]}),
        ("Scaler", [INTEGERS], {"offset": [1.5], "scale": [0.5]}),
        *[("Normalizer", [NUMBERS], {"norm": norm}) for norm in ("MAX", "L1", "L2")],
        ("Binarizer", [NUMBERS], {"threshold": 1.0}),
        (
            "Imputer",
            [GAPS],
            {"imputed_value_floats": [5.0, 6.0, 8.0], "replaced_value_float": np.nan},
        ),
        ("Imputer", [INTEGERS], {"imputed_value_int64s": [9], "replaced_value_int64": -2}),
        ("OneHotEncoder", [NUMBERS], {"cats_int64s": [7, -2, 0]}),
        (
            "LabelEncoder",
            [INTEGERS],
            {"keys_int64s": [7, -4, 0, 5, 2], "values_int64s": [1, 2, 3, 4, 2**60 + 1]},
        ),
        (
            "LabelEncoder",
            [GAPS],
            {"keys_floats": [3, np.nan, -2], "values_floats": [0.5, 1, 2], "default_float": 9.0},
        ),
        ("ArrayFeatureExtractor", [NUMBERS, np.array([[2], [0]])], {}),
        ("ArrayFeatureExtractor", [INTEGERS[2], np.array([1, 1])], {}),
        ("FeatureVectorizer", [NUMBERS, NUMBERS], {"inputdimensions": [2, 5]}),
    ],
)
def test_features(kind, inputs, attributes):
    check(kind, inputs, **attributes)


def test_an_unknown_category_can_fail_the_run():
    model = tw.compile(ml_model("OneHotEncoder", [INTEGERS[0]], cats_int64s=[0, -1], zeros=0))
    assert model.run({"x0": INTEGERS[0]})[0].tolist() == [[1, 0]] * 3
    with pytest.raises(tw.InvalidInput, match=r'"it": 2 of .* in no category'):
        model.run({"x0": INTEGERS[1]})


def test_a_final_zip_map_gives_its_tensor():
    model = ml_model("ZipMap", [NUMBERS], classlabels_strings=["a", "b", "c"])
    np.testing.assert_array_equal(tw.compile(model).run({"x0": NUMBERS})[0], NUMBERS)


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("LinearClassifier", {"classlabels_strings": ["no", "yes"]}),
        ("LabelEncoder", {"keys_int64s": [1], "values_strings": ["one"]}),
    ],
)
def test_strings_are_refused(kind, attributes):
    with pytest.raises(tw.Unsupported, match=r'"it".*_strings" holds strings'):
        tw.compile(ml_model(kind, [INTEGERS], **attributes))
