"""The names that programs use are still there."""

import ast
import inspect
import operator
import pickle
from pathlib import Path

import litenn as nn
from litenn.core.methods import Methods

FIRST_RELEASE = Path(__file__).parents[1] / "data" / "public-names.txt"


def test_each_name_is_there_and_pickles():
    for name in FIRST_RELEASE.read_text().split():
        thing = operator.attrgetter(name)(nn)
        assert pickle.loads(pickle.dumps(thing)) is thing


def test_the_methods_that_editors_see_are_those_that_tensors_have():
    tree = ast.parse(inspect.getsource(Methods))
    declared = {each.name: each.args for each in ast.walk(tree) if isinstance(each, ast.FunctionDef)}
    functions = {name: value for name, value in vars(nn.Tensor).items() if inspect.isfunction(value)}
    bound = {name for name, value in functions.items() if value.__module__ != nn.Tensor.__module__}
    assert bound - {f"__i{name[2:]}" for name in bound} == set(declared) - {
        "_stacked"
    }  # Python derives += from +
    for name, arguments in declared.items():
        if name[0] != "_" and not arguments.vararg:
            parameters = list(inspect.signature(getattr(nn.Tensor, name)).parameters)
            assert [each.arg for each in arguments.args][1:] == parameters[1:]
