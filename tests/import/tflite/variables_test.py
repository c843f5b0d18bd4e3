"""Resource variables, over streams, against LiteRT."""

import numpy as np
import pytest

import tilewright as tw
from tflite_models import Tensor, Writer, assert_follows_litert, constant, options

X = Tensor("float32", (4,))
FIRST = np.float32([1, -2, 3, 0.5])
HANDLE = Tensor("resource", ())


def handle(writer, name="v"):
    return writer.add("VAR_HANDLE", [], HANDLE, options("VarHandle", sharedName=name))


def read(writer, variable, declared=X):
    return writer.add("READ_VARIABLE", [variable], declared)


def assign(writer, variable, value):
    writer.add("ASSIGN_VARIABLE", [variable, value], [])


def add_to(writer, variable, value):
    total = writer.add("ADD", [read(writer, variable), value], X, options("Add"))
    assign(writer, variable, total)
    return total


def initialized(**values):
    """The writers of a main graph, and of the subgraph 1 that it calls once."""
    main = Writer()
    initializer = Writer(main.model)
    main.add("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1))
    for name, value in values.items():
        assign(initializer, handle(initializer, name), value)
    initializer.graph.outputs = []
    return main, initializer


def test_a_variable_starts_at_its_initial_value_also_after_a_reset(workdir):
    main, _ = initialized(v=constant(FIRST))
    add_to(main, handle(main), X)
    model = assert_follows_litert(main.finish())
    assert [(tensor.name, tensor.shape) for tensor in model.state] == [("v", (4,))]
    model.save("model.so")
    model.reset()
    for stream in (model, model.session(), tw.load("model.so")):
        np.testing.assert_array_equal(stream.run({model.inputs[0].name: FIRST})[0], 2 * FIRST)


def test_an_initial_value_may_be_computed():
    main, initializer = initialized()
    filled = initializer.add("FILL", [constant([2500, 4]), constant(np.float32(1.5))])
    assign(initializer, handle(initializer), filled)
    initializer.graph.outputs = []
    variable, rows = handle(main), Tensor("float32", (2500, 4))
    assign(main, variable, main.add("ADD", [read(main, variable, rows), X], rows, options("Add")))
    assert_follows_litert(main.finish(), count=2)


def test_a_variable_without_an_initial_value_starts_at_zero():
    main = Writer()
    add_to(main, handle(main), main.operand(X))
    model = tw.compile(main.finish())
    for count in (1, 2, 3):
        np.testing.assert_array_equal(model.run({"t1": FIRST})[0], count * FIRST)


def test_only_what_one_run_leaves_for_the_next_is_state():
    main, _ = initialized(weights=constant(FIRST), unused=constant(FIRST))
    scratch = handle(main, "scratch")
    assign(main, scratch, X)
    main.add("MUL", [read(main, scratch), read(main, handle(main, "weights"))], X, options("Mul"))
    assert assert_follows_litert(main.finish()).state == []


@pytest.mark.parametrize("grows", [False, True])
def test_a_ring_buffer_of_bytes_as_wake_word_models_have(grows):
    def levels(*shape):
        return Tensor("int8", shape, 0.1, -128)

    main, _ = initialized(v=constant(np.full((1, 3, 4), -128, np.int8), 0.1, -128))
    variable = handle(main)
    parts = [read(main, variable, levels(1, 3, 4)), levels(1, 2, 4)]
    whole = main.add("CONCATENATION", parts, levels(), options("Concatenation", axis=1))
    last = main.add("SLICE", [whole, constant([0, 2, 0]), constant([1, 3, 4])], levels())
    assign(main, variable, whole if grows else last)
    main.graph.outputs = [whole]
    if not grows:
        assert_follows_litert(main.finish())
        return
    model, expected = tw.compile(main.finish()), np.full((1, 3, 4), -128, np.int8)
    for level in range(4):
        frame = np.full((1, 2, 4), level, np.int8)
        expected = np.concatenate([expected, frame], 1)
        np.testing.assert_array_equal(model.run({model.inputs[0].name: frame})[0], expected)


def test_a_branch_assigns_a_variable_that_decides_the_next_branch():
    main, _ = initialized(v=constant(FIRST), flag=constant(np.array([False])))
    taken, skipped = Writer(main.model), Writer(main.model)
    add_to(taken, taken.operand(HANDLE), X)
    assign(taken, handle(taken, "flag"), constant(np.array([False])))
    taken.graph.outputs = [taken.add("NEG", [read(taken, 0)], X)]
    skipped.operand(HANDLE)
    assign(skipped, handle(skipped, "flag"), constant(np.array([True])))
    skipped.add("ABS", [X], X)
    variable = handle(main)
    flag = read(main, handle(main, "flag"), Tensor("bool", (1,)))
    table = options("If", thenSubgraphIndex=2, elseSubgraphIndex=3)
    main.graph.outputs = [main.add("IF", [flag, variable, X], X, table), read(main, variable)]
    assert len(assert_follows_litert(main.finish()).state) == 2


def test_a_loop_assigns_variables_and_ends_by_one():
    count = Tensor("int32", (1,))
    main, _ = initialized(v=constant(FIRST))
    condition, body = Writer(main.model), Writer(main.model)
    condition.operand(HANDLE)
    condition.operand(X)
    done = read(condition, handle(condition, "count"), count)
    condition.add("LESS", [done, constant([3])], Tensor("bool", (1,)))
    total = add_to(body, body.operand(HANDLE), X)
    counter = handle(body, "count")
    more = body.add("ADD", [read(body, counter, count), constant([1])], count, options("Add"))
    assign(body, counter, more)
    body.graph.outputs = [0, body.add("SIN", [total], X)]
    assign(main, handle(main, "count"), constant([0]))
    table = options("While", condSubgraphIndex=2, bodySubgraphIndex=3)
    variable, y = main.add("WHILE", [handle(main), X], [HANDLE, X], table)
    main.graph.outputs = [y, read(main, variable)]
    model = assert_follows_litert(main.finish(), count=4, tolerance=1e-4)
    assert [tensor.name for tensor in model.state] == ["v"]


def test_a_variable_cannot_change_its_type():
    main, _ = initialized(v=constant(FIRST))
    assign(main, handle(main), Tensor("int32", (4,)))
    main.add("NEG", [X])
    with pytest.raises(tw.Unsupported, match=r'variable "v" changes from float32\[4\] to int32'):
        tw.compile(main.finish())


def test_a_handle_must_be_of_a_variable():
    main = Writer()
    read(main, constant(np.int64(7)))
    with pytest.raises(tw.InvalidModel, match="the handle is of no variable"):
        tw.compile(main.finish())
