"""Students read the kernels, so their text has rules too."""

import re

import pytest
from checks import normal
from emitted import FAMILIES, dry_run, kernels_of_family, kernels_of_net

import litenn as nn
from litenn.backend.programs import Source

STYLES = ["cpu", "gpu"]
GOOD = """\
// Doubles x. One work-item owns one element.
#define TWO 2.0f
__kernel void twice(__global float* x) {
    x[get_global_id(0)] *= TWO;
}"""


def blemishes(source):
    comment = " ".join(re.match(r"(//.*\n)*", source.text)[0].replace("//", "").split())
    if not re.fullmatch(r"[a-z][a-z0-9_]{2,79}", source.name) or f"void {source.name}(" not in source.text:
        yield "its name"
    if not re.search(r"work-item|work-group|An item is", comment):
        yield "no opening comment that says who owns what"
    code = re.sub(r"//.*", "", str(source))
    words = re.findall(r"\w+", code)
    defined = re.findall(r"#define (\w+)", code) + re.findall(r"^\w.*? (\w+)\(.*\{$", code, re.MULTILINE)
    yield from (f"{name} is unused" for name in defined if words.count(name) < 2 and name != source.name)
    depth = 0
    for line in code.splitlines():
        least = 4 * (depth - line.lstrip().startswith("}"))
        indent = len(line) - len(line.lstrip())
        if line.strip() and (indent < least or indent % 4):
            yield f"the indentation of {line!r}"
        depth += line.count("{") - line.count("}")


def assert_readable(sources):
    assert sources
    for source in sources:
        assert list(blemishes(source)) == [], source.text


@pytest.mark.parametrize(
    ("old", "new", "blemish"),
    [
        ("void twice", "void k1", "its name"),
        (" One work-item owns one element.", "", "no opening comment"),
        ("*= TWO", "*= 2.0f", "TWO is unused"),
        ("    x[", "x[", "the indentation"),
    ],
)
def test_blemishes_are_found(old, new, blemish):
    assert_readable([Source("twice", GOOD)])
    (found, *_) = blemishes(Source("twice", GOOD.replace(old, new)))
    assert found.startswith(blemish)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("family", FAMILIES)
def test_each_op_is_readable(family, style):
    assert_readable(kernels_of_family(family, style))


@pytest.mark.peer
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("net", ["mlp", "cnn", "resnet9", "sru", "snake", "gpt"])
def test_each_benchmark_net_is_readable(net, style):
    assert_readable(kernels_of_net(net, style))


def test_a_product_is_named_before_what_is_fused_into_it():
    with dry_run("gpu") as sources:
        nn.jit(lambda x, a: nn.relu(2 * x + a @ a))(normal(32, 32), normal(32, 32, seed=1))
    (source,) = sources
    assert source.name == "matmul_multiply_add"
    assert "// Each result goes through multiply, add, relu before it is stored.\n" in source.text


def test_kernels_go_by_the_names_of_ops_modules_and_optimizers():
    norm = type("<Größe\nNorm>", (nn.BatchNorm1D,), {})(5)
    optimizer = nn.optim.Adam(norm.trainables())
    with dry_run("gpu") as sources:
        nn.softmax(norm(normal(33, 5))).backward(normal(33, 5))
        optimizer.step()
    names = {source.name for source in sources}
    assert {"fused_grenorm", "fused_softmax", "fused_adam"} <= names
    assert any("softmax_grad" in name for name in names)
