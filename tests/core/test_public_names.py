"""What programs and pickles from the first release refer to is still there."""

import importlib
import operator
from pathlib import Path

import litenn as nn

FIRST_RELEASE = Path(__file__).parents[1] / "data" / "public-names.txt"  # and where each was defined


def test_each_name_is_found_by_both_of_its_paths():
    for name, module in map(str.split, FIRST_RELEASE.read_text().splitlines()):
        thing = operator.attrgetter(name)(nn)
        assert getattr(importlib.import_module(module), name.split(".")[-1]) is thing
