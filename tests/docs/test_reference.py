"""The API reference says what the source says, about every public name."""

import doctest
import inspect
import re

import numpy as np
import write_reference

import litenn as nn


def test_every_public_name_is_in_one_family():
    placed = [name for _, names, _ in write_reference.FAMILIES for name in names.split()]
    assert sorted(name for name in placed if name in nn.__all__) == sorted(nn.__all__)


def test_the_page_is_current():
    assert write_reference.PAGE.read_text("utf-8") == write_reference.page(), (
        "run python docs/write_reference.py"
    )


def public_things(namespace=nn):
    """Each function and class, and the methods that a class has documented."""
    for thing in (getattr(namespace, name) for name in namespace.__all__):
        if inspect.ismodule(thing):
            yield from public_things(thing)
        elif not (inspect.isclass(thing) and issubclass(thing, Exception)):
            methods = inspect.getmembers(thing, inspect.isfunction) if inspect.isclass(thing) else ()
            yield from (thing, *(each for name, each in methods if name[0] != "_" and each.__doc__))


def test_each_docstring_mentions_each_option():
    def unexplained(thing):
        names = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing).parameters.values()
        options = {each.name for each in names if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
        return options - {"self", "x", *re.findall(r"\w+", thing.__doc__)}

    assert {thing.__qualname__: missing for thing in public_things() if (missing := unexplained(thing))} == {}


def test_the_calls_that_docstrings_show_give_what_they_say():
    runner, parser = doctest.DocTestRunner(), doctest.DocTestParser()
    for thing in dict.fromkeys(public_things()):
        runner.run(parser.get_doctest(thing.__doc__, {"nn": nn, "np": np}, thing.__qualname__, None, 0))
    assert runner.failures == 0 and runner.tries > 25
