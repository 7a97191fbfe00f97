"""The passes over statements, and the printer, on small bodies."""

import numpy as np
import pytest
from checks import normal
from emitted import dry_run

import litenn as nn
from litenn.compiler.codegen.expressions import Buffer, Variable, code, text_of
from litenn.compiler.codegen.printing import Printer
from litenn.compiler.codegen.statements import Assign, Declare, Effect, Loop
from litenn.compiler.codegen.tidy import tidied
from litenn.compiler.passes.lower import Lowering
from litenn.graph import uncomputed

X = Buffer("x", "float", is_fixed=True)
A, B = (Variable(name, "float", is_fixed=True) for name in "ab")


def floats(template, *operands):
    return code(template, *operands, type="float")


def printed(*statements):
    return Printer([]).lines(tidied(statements))


def store(value, place=0):
    return Effect([code("{0}[{1}] = {2}", X, place, value)])


@pytest.mark.parametrize(
    ("outer", "inner", "text"),
    [
        ("{0} - {1}", "{0} - {1}", "a - (a - b)"),
        ("{1} - {0}", "{0} - {1}", "a - b - a"),
        ("{0} + {1}", "{0} + {1}", "a + (a + b)"),
        ("{0} + {1}", "{0} * {1}", "a + a * b"),
        ("-{1}", "-{0}", "-(-a)"),
        ("(int){1}", "{0} * {1}", "(int)(a * b)"),
        ("exp({1})", "{0} ? {0} : {1}", "exp(a ? a : b)"),
        ("{1} ? {0} : {0}", "{0} ? {0} : {1}", "(a ? a : b) ? a : a"),
        ("{1} ? {0} : {0}", "{0} | {1}", "(a | b) ? a : a"),
        ("{0} | {1}", "{0} < {1}", "a | (a < b)"),
        ("{1} * {0}", "({0} > 0) - ({1} < 0)", "((a > 0) - (b < 0)) * a"),
    ],
)
def test_brackets_keep_the_order_of_operations(outer, inner, text):
    assert text_of(code(outer, A, code(inner, A, B)), str) == text


def test_a_value_that_is_read_once_moves_into_its_reader_and_an_unread_one_goes():
    once, twice, never = (Variable("value", "float") for _ in range(3))
    assert printed(
        Declare([floats("{0} + {1}", A, B)], twice),
        Declare([floats("exp({0})", A)], never),
        Declare([floats("exp({0})", twice)], once),
        store(floats("{0} / {1}", once, twice)),
    ) == ["const float value = a + b;", "x[0] = exp(value) / value;"]


@pytest.mark.parametrize(
    ("value", "between"),
    [(floats("{0}[0]", X), store("1.0f")), (floats("exp({0})", A), Assign([A, "1.0f"]))],
    ids=["a store", "an assignment"],
)
def test_a_value_never_moves_past_a_change_to_what_it_reads(value, between):
    old = Variable("old", "float")
    assert printed(Declare([value], old), between, store(old, 1))[-1] == "x[1] = old;"


def test_nor_into_a_loop_a_conditional_load_or_another_type():
    value, wrapped = Variable("value", "float"), Variable("wrapped", "uchar")
    load = floats("{0}[1]", X)
    assert "    x[0] = value;" in printed(
        Declare([load], value), Loop(["0", "9"], Variable("i"), body=[store(value)])
    )
    assert (
        printed(Declare([load], value), store(floats("{0} ? {1} : 0", A, value)))[-1]
        == "x[0] = a ? value : 0;"
    )
    assert (
        len(printed(Declare([code("255 + 1", type=None)], wrapped), store(floats("(float){0}", wrapped))))
        == 2
    )


def test_a_fused_product_rounds_as_an_unfused_one_does(device):
    a, b = normal(64), normal(64, seed=1)
    rest = nn.jit(lambda a, b, c: a * b - c)(a, b, a * b).numpy()
    assert np.abs(rest).max() <= (0 if device.traits.is_cpu else 1e-6)  # a GPU's assembler fuses them anyway


def test_an_op_records_the_same_graph_at_every_size(monkeypatch):
    def recorded_ops(size):
        seen = []
        copy = Lowering.copy
        monkeypatch.setattr(
            Lowering, "copy", lambda self, roots: seen.append(uncomputed(roots)) or copy(self, roots)
        )
        with dry_run("gpu"):
            nn.jit(lambda x, w: nn.moments(nn.conv2d(x, w), (0, 2, 3))[1].sum())(
                np.ones((size, 8, size, size)), np.ones((8, 8, 3, 3))
            )
        monkeypatch.undo()
        return [type(node.op) for node in seen[0]]

    assert recorded_ops(2) == recorded_ops(96)
