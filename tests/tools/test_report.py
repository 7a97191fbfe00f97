"""The page that `save_html` writes: as text, and in headless Chromium."""

import runpy
import shutil

import pytest

import litenn as nn
from litenn.tools import limits

HOSTILE = "<img src=x onerror=alert(1)>&.py"
PROGRAM = """\
import litenn as nn
def forward(self, x):
    return nn.tanh(x @ x)  # </template></script><script>document.title = "broken"</script> größer
model = type("<script>", (nn.Module,), {"forward": forward})()
step = nn.jit(lambda x: {"<script>": model}["<script>"](x))
mark = nn.CLKernel('''// </pre><script>alert(2)</script>
    __kernel void my_mark(__global float* y, __global const float* x) { y[0] = x[0] < 1; }''', [(1,)])
x = nn.ones((32, 32)) + 1
with nn.profile() as p:
    mark(step(x))
"""


@pytest.fixture(scope="module", autouse=True)
def known_roofline():
    """Measuring takes seconds. The example in docs/tools.md does it for real."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "roofline", lambda device: limits.Roofline(20e9, 100e9))
        yield


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / HOSTILE).write_text(PROGRAM, encoding="utf-8")
    runpy.run_path(str(folder / HOSTILE))["p"].save_html(folder / "kernels.html")
    return folder / "kernels.html"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "these tests need Debian's chromium"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if that page raises, opens a dialog, or asks for any other file."""
    page, mishaps = browser.new_page(offline=True), []
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda mishap: mishaps.append(mishap))
    page.on("request", lambda request: request.is_navigation_request() or mishaps.append(request))

    def visit(path):
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert mishaps == []


def names(page):
    return page.locator("#list button:visible span").all_inner_texts()


def chosen(page):
    return page.inner_text("#facts h2")


def test_the_users_text_is_escaped(report):
    text = report.read_text("utf-8")
    assert text.count("<script") == text.count("</script>") == 1
    assert "<img" not in text
    assert "größer" in text


@pytest.mark.slow
def test_a_click_shows_a_kernels_source_and_line(visit, report):
    page = visit(report)
    page.click("#list button:has-text('matmul_tanh')")
    assert "void matmul_tanh_32x32_k32(" in page.inner_text("#source")
    assert f"{HOSTILE}:3 {PROGRAM.splitlines()[2].strip()}" in page.inner_text("#facts")
    page.click("#list button:has-text('my_mark')")
    assert "// </pre><script>alert(2)</script>" in page.inner_text("#source")
    page.locator("circle:has-text('matmul_tanh')").dispatch_event("click")
    assert chosen(page) == "matmul_tanh_32x32_k32"
    page.locator("#timeline i").last.dispatch_event("click")
    assert chosen(page) == "my_mark"
    assert (page.title(), page.locator("script").count()) == ("litenn kernels", 1)


@pytest.mark.slow
def test_search_and_keys(visit, report):
    page = visit(report)
    everything = names(page)
    page.keyboard.press("/")
    page.keyboard.type("GRÖßER <script>")
    assert names(page) == ["matmul_tanh_32x32_k32"] == [chosen(page)]
    page.fill("#search", "nowhere")
    assert names(page) == []
    page.keyboard.press("ArrowDown")
    page.fill("#search", "")
    assert names(page) == everything
    page.keyboard.press("ArrowDown")
    assert chosen(page) == everything[everything.index("matmul_tanh_32x32_k32") + 1]
    page.keyboard.press("ArrowUp")
    assert chosen(page) == "matmul_tanh_32x32_k32"


@pytest.mark.slow
def test_it_follows_the_systems_theme_and_can_switch(visit, report):
    page = visit(report)
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    page.reload()
    assert page.evaluate(background) != light
    page.click("#theme")
    assert page.evaluate(background) == light


@pytest.mark.slow
def test_an_empty_profile(visit, tmp_path):
    nn.profile().save_html(tmp_path / "empty.html")
    assert "No kernel was launched." in visit(tmp_path / "empty.html").inner_text("header")


@pytest.mark.slow
def test_only_the_chosen_kernel_is_laid_out(visit, tmp_path):
    """That is what keeps the page quick, so this counts elements in place of milliseconds."""
    xs = [nn.tensor([1.0] * size) for size in range(2, 302)]
    with nn.profile() as p:
        for x in xs * 10:
            x + x
    p.save_html(tmp_path / "many.html")
    page = visit(tmp_path / "many.html")
    assert len(names(page)) == len(xs)
    assert "The first 2000 launches" in page.inner_text("figcaption")
    assert page.locator("pre").count() == 1
    assert page.locator("*").count() < 2000 + 10 * len(xs)
