"""The API reference says what the source says, about every public name."""

import write_reference

import litenn as nn


def test_every_public_name_is_in_one_family():
    placed = [name for _, names, _ in write_reference.FAMILIES for name in names.split()]
    assert sorted(name for name in placed if name in nn.__all__) == sorted(nn.__all__)


def test_the_page_is_current():
    assert write_reference.PAGE.read_text("utf-8") == write_reference.page(), (
        "run python docs/write_reference.py"
    )
