"""Each page's Python examples run, in order, as one program."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = {
    page: code
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if (
        code := "\n".join(
            re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
        )
    )
}


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(EXAMPLES[page], page.name, "exec"), {"__name__": "__main__"})
