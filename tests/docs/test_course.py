"""The course's runner. The lessons themselves run with the other pages, in test_docs.py."""

import re
import sys

import course
import pytest


def test_a_lesson_prints_its_timings_and_its_kernel(monkeypatch, capsys, device):
    monkeypatch.setattr(sys, "argv", ["course.py", "1"])
    course.main()
    out = capsys.readouterr().out
    assert out.startswith(f"1. Accessor macros and broadcasting, on {device.name}\n")
    assert len(re.findall(r" [\d.]+ ms, launches: 1$", out, re.MULTILINE)) == 3
    assert "#define a_idx" in out


def test_an_unknown_lesson_lists_the_ten(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["course.py", "11"])
    with pytest.raises(SystemExit):
        course.main()
    assert re.search(r"invalid choice.*1.*2.*3.*4.*5.*6.*7.*8.*9.*10", capsys.readouterr().err)


@pytest.mark.parametrize("page", course.LESSONS.values(), ids=lambda page: page.name)
def test_the_files_to_read_exist(page):
    links = re.findall(r"\]\(([^)#]+)", page.read_text("utf-8"))
    assert links
    assert [link for link in links if not (page.parent / link).exists()] == []
