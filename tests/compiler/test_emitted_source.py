"""Students read the kernels, so their text has rules too."""

import itertools
import re

import numpy as np
import pytest
from checks import assert_close, normal
from emitted import FAMILIES, both_passes, dry_run, kernels_of_family, kernels_of_net
from emulated_units import ROWS, head_size_for, traits_for

import litenn as nn
from litenn.backend.source import Source
from litenn.ops.matrix import gpu

STYLES = ["cpu", "gpu"]
RESIDUE = re.compile(r"[*/%] 1(?![\w.])|[-+] 0(?![\w.])|[\[(] ?0 [-+*]|const int \w+ = [a-z]\w*;")
OPERATORS = re.compile(
    r"(add|subtract|multiply|divide|negate|where|cast|copy|sum|max|min|exp|log|r?sqrt|square|equal|less"
    r"|greater|and|or|pad|relu|gelu|erf)(_out)?(_i)?\d*"
)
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
    yield from (f"the residue {each[0]!r}" for each in RESIDUE.finditer(re.sub(r"//.*", "", source.text)))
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
        ("(0)]", "(0) / 1]", "the residue"),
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


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.parametrize(("mask", "dropout", "size"), [(None, 0, 64), (bool, 0.1, 40), (np.float32, 0, 128)])
def test_attention_on_matrix_units_is_readable(row, mask, dropout, size):
    mask, size = mask and np.ones((70, 70), mask), head_size_for(row, size)
    with dry_run("gpu", **traits_for(row)) as sources, nn.precision("mixed"):
        both_passes(lambda x: nn.attention(x, x, x, mask, True, dropout=dropout), normal(2, 70, size))
    assert sum("start_copy" in source.text for source in sources) == 3
    assert_readable(sources)


@pytest.mark.parametrize(
    ("row", "precision"),
    [
        *itertools.product(ROWS, ("mixed", "bf16")),
        *itertools.product(("wgmma", "mma", "plain_mma"), ["tf32"]),
    ],
)
def test_products_on_matrix_units_are_readable(row, precision, monkeypatch):
    monkeypatch.setattr(gpu, "estimates", lambda *_: ())
    # No other test has this count of cores, so none gets these choices from a cache.
    with dry_run("gpu", **traits_for(row), compute_units=7) as sources, nn.precision(precision):
        both_passes(nn.matmul, normal(264, 328), normal(328, 200))
        both_passes(nn.conv2d, normal(9, 32, 17, 15), normal(70, 32, 3, 3))
    assert sum(f"compute by {ROWS[row][0]} " in source.text.replace("\n// ", " ") for source in sources) == 6
    assert_readable(sources)


@pytest.mark.peer
@pytest.mark.parametrize("net", ["resnet9", "snake", "gpt"])
def test_nets_are_readable_in_mixed_precision_on_tensor_cores(net):
    with nn.precision("mixed"):
        assert_readable(kernels_of_net(net, "gpu", **traits_for("wgmma"), compute_units=132))


def test_a_product_is_named_before_what_is_fused_into_it():
    with dry_run("gpu") as sources:
        nn.jit(lambda x, a: nn.relu(2 * x + a @ a))(normal(32, 32), normal(32, 32, seed=1))
    (source,) = sources
    assert source.name == "matmul_relu_32x32_k32"
    assert source.text.startswith("// matmul of a (32, 32), b (32, 32): a @ b")
    assert "// Fused in are steps of multiply, add.\n" in source.text


def test_kernels_go_by_the_names_of_ops_modules_and_optimizers():
    norm = type("<Größe\nNorm>", (nn.BatchNorm1D,), {})(5)
    optimizer = nn.optim.Adam(norm.trainables())
    with dry_run("gpu") as sources:
        nn.softmax(norm(normal(33, 5))).backward(normal(33, 5))
        optimizer.step()
    names = {source.name for source in sources}
    assert {"grenorm_kernel", "softmax_kernel", "adam_kernel"} <= names
    assert any("softmax_grad" in name for name in names)


def kernels_of_step(model, x, style):
    optimizer = nn.optim.Adam(model.trainables())

    def step(x, labels):
        optimizer.zero_grad()
        nn.cross_entropy(model(x), labels).backward()
        optimizer.step()

    with dry_run(style) as sources:
        nn.jit(step)(x, np.zeros(len(x), int))
    return sources


@pytest.mark.parametrize("style", STYLES)
def test_a_whole_step_is_named_by_roles(style):
    features = [nn.Conv2D(1, 8, 3), nn.BatchNorm2D(8), nn.relu, nn.max_pool2d, nn.flatten]
    model = nn.Sequential(*features, nn.Dense(392, 64), nn.LayerNorm(64), nn.gelu, nn.Dense(64, 10))
    sources = kernels_of_step(model, normal(32, 1, 14, 14), style)
    assert_readable(sources)
    names, text = [source.name for source in sources], "\n".join(source.text for source in sources)
    assert len(set(names)) == len(names) and not [name for name in names if "_v2" in name]
    buffers = set(re.findall(r"restrict (\w+)", text))
    assert {"weight", "bias", "gamma", "beta", "mean", "inverse_std", "labels", "weight_grad"} <= buffers
    assert not [name for name in buffers if OPERATORS.fullmatch(name) and "_out" not in name]
    values = re.findall(r"^ +(?:const )?(?:float|bool|uchar) (\w+)", text, re.MULTILINE)
    assert sum(bool(OPERATORS.fullmatch(name)) for name in values) < len(values) / 10
    assert "// conv2d of x (32, 1, 14, 14), weight (8, 1, 3, 3), bias (8,): " in text


@pytest.mark.parametrize("style", STYLES)
def test_equal_layers_give_equal_text(style):
    def texts(blocks):
        layers = [each for _ in range(blocks) for each in (nn.Dense(48, 48), nn.LayerNorm(48), nn.gelu)]
        sources = kernels_of_step(nn.Sequential(*layers), normal(32, 48), style)
        return [source.text for source in sources if "adam" not in source.text]

    assert texts(3) == texts(6) != []


@pytest.mark.parametrize("name", ["half", "exp", "row", "a", "größe ß", "2d"])
@pytest.mark.usefixtures("each_style")
def test_a_users_name_for_a_weight_cannot_break_a_kernel(name):
    model, x = nn.Module(), normal(8, 8)
    setattr(model, f"w.{name}", weight := nn.tensor(normal(8, 8, seed=1)))
    result = nn.jit(lambda x: nn.exp(x @ x / 8 + weight.T))(x)
    assert_close(result, np.exp(x @ x / 8 + weight.numpy().T))
