import copy
import re
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from checks import assert_close, counting, normal
from onnx_checks import assert_file_gives, run_file

import litenn as nn
from litenn.io.onnx_import.reading import EXPANDED
from litenn.io.onnx_import.registry import OPERATORS

# As old exporters write it: the batch size reaches the reshape through Shape, Gather and Concat.
CLASSIFIER = """
    net (float[batch, 1, 4, 4] image) => (float[batch, 3] scores) {
        maps = Conv <pads = [1, 0, 1, 2], strides = [2, 2]> (image, kernel)
        normal = BatchNormalization (maps, scale, shift, mean, variance)
        zero = Constant <value = int64 {0}> ()
        rest = Constant <value = int64[1] {-1}> ()
        sizes = Shape (normal)
        size = Gather (sizes, zero)
        first = Unsqueeze <axes = [0]> (size)
        shape = Concat <axis = 0> (first, rest)
        rows = Reshape (normal, shape)
        scores = Gemm <transB = 1, alpha = 0.5> (rows, state)
    }"""
WEIGHTS = {
    "kernel": normal(2, 1, 3, 3),
    "scale": normal(2),
    "shift": normal(2, seed=1),
    "mean": normal(2, seed=2),
    "variance": abs(normal(2, seed=3)),
    "state": normal(3, 8),  # also the name of a Module's method
}


@pytest.fixture
def write(tmp_path):
    def write(text, weights=None, opset=11, **options):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}, "mine" : 1]> {text}')
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(x, name) for name, x in (weights or {}).items()
        )
        onnx.save(model, tmp_path / "mon modèle.onnx", **options)
        return tmp_path / "mon modèle.onnx"

    return write


def test_a_file_runs_eagerly_and_jitted_at_any_batch_size(write):
    path = write(CLASSIFIER, WEIGHTS)
    model = nn.onnx.load(path)
    assert_close(model(image=normal(1, 1, 4, 4)), run_file(path, normal(1, 1, 4, 4))[0])
    assert_close(nn.jit(model)(normal(5, 1, 4, 4)), run_file(path, normal(5, 1, 4, 4))[0])
    with pytest.raises(ValueError, match=r"'image' the shape \('batch', 1, 4, 4\), not \(4, 4\)"):
        model(normal(4, 4))
    with pytest.raises(TypeError, match=r"takes the inputs \['image'\]"):
        model()


def test_it_can_be_fine_tuned_saved_and_exported_again(write, tmp_path):
    path, x = write(CLASSIFIER, WEIGHTS), normal(5, 1, 4, 4)
    model = nn.onnx.load(path)
    untouched, optimizer = copy.deepcopy(model), nn.optim.Adam(model.trainables(), lr=0.05)
    assert [name for name, each in model.state().items() if not each.requires_grad] == ["mean", "variance"]

    @nn.jit
    def step(x):
        optimizer.zero_grad()
        loss = nn.square(model(x)).mean()
        loss.backward()
        optimizer.step()
        return loss

    losses = [step(x).item() for _ in range(20)]
    assert losses[-1] < 0.2 * losses[0]
    assert_close(untouched.kernel, WEIGHTS["kernel"])
    nn.save_checkpoint(tmp_path / "tuned", model)
    nn.load_checkpoint(tmp_path / "tuned", untouched)
    nn.onnx.export(untouched, (x[:2],), tmp_path / "tuned.onnx")
    assert_file_gives(tmp_path / "tuned.onnx", x, nn.jit(model)(x))


def test_shape_arithmetic_launches_nothing(write):
    text = """net (float[n, 6] x) => (float[m, 2] y) <int64[1] two = {2}, int64[1] six = {6}> {
        n = Shape <end = 1> (x)  all = Mul (n, six)  m = Div (all, two)  shape = Concat <axis = 0> (m, two)
        y = Reshape (x, shape) }"""
    model = nn.onnx.load(write(text, opset=15))
    with counting() as counts:
        assert_close(model(normal(3, 6)), normal(3, 6).reshape(9, 2))
    assert counts.launches == 0


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_means_what_the_files_opset_says(write, opset):
    path = write("net (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax <axis = 1> (x) }", opset=opset)
    assert_close(nn.onnx.load(path)(normal(2, 3, 4)), run_file(path, normal(2, 3, 4))[0])


def test_external_data_is_found_beside_the_file_or_missed_by_name(write, tmp_path):
    path = write(CLASSIFIER, WEIGHTS, save_as_external_data=True, location="poids é.bin", size_threshold=40)
    assert_close(nn.onnx.load(path).kernel, WEIGHTS["kernel"])
    data = tmp_path / "poids é.bin"
    data.write_bytes(data.read_bytes()[:-8])
    with pytest.raises(ValueError, match=r"modèle.*(another file|truncated)"):  # by onnx's version
        nn.onnx.load(path)
    data.unlink()
    with pytest.raises(ValueError, match=r"modèle.*another file.*poids é.bin"):
        nn.onnx.load(path)


def test_all_that_is_unsupported_is_listed_at_load(write):
    text = """net (float[2, 2] x, int8[2] codes, int64[2, 2] at) => (float[2, 2] y) {
        a = Det (x)
        b = mine.Relu (x)
        c = Relu <slope = 2.0> (x)
        y = ScatterElements <reduction = "mul"> (x, at, x)
        z = If <then_branch = yes () => (float[2] p) { p = Unique (x) },
                else_branch = no () => (float[2] q) { q = Abs (x) }> (x) }"""
    with pytest.raises(ValueError, match="modèle") as caught:
        nn.onnx.load(write(text, opset=18))
    for part in (
        "operator Det",
        "mine.Relu",
        "Relu with the attribute slope",
        "reduction='mul'",
        "Unique",
        "INT8",
    ):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "empty"),
        (lambda content: content[: len(content) // 2], "truncated"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "not an ONNX file"),
        (lambda content: content.replace(b"kernel", b"kennel", 1), "'kennel' is used before"),
    ],
)
def test_a_damaged_file_is_named(write, damage, message):
    path = write(CLASSIFIER, WEIGHTS)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=f"modèle.*{message}"):
        nn.onnx.load(path)


@pytest.mark.parametrize(("opset", "cure"), [(9, "convert_version"), (999, "Upgrade")])
def test_opsets_out_of_reach_are_refused_with_the_cure(write, opset, cure):
    with pytest.raises(ValueError, match=f"opset {opset}.*{cure}"):
        nn.onnx.load(write(CLASSIFIER, WEIGHTS, opset))


def test_half_precision_weights_and_the_largest_int64_load(write):
    text = """net (float16[3] x) => (float16[2] y)
        <int64[1] one = {1}, int64[1] end = {9223372036854775807}> {
        sum = Add (x, w)  y = Slice (sum, one, end) }"""
    model = nn.onnx.load(write(text, {"w": np.array([1, 2, 3], np.float16)}))
    assert_close(model(np.ones(3, np.float16)), [3.0, 4.0])


def test_the_docs_list_exactly_the_supported_operators():
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text("utf-8")
    listed = re.findall(r"\w+", page.split("## Supported operators")[1].split("\n\n")[1])
    assert listed == sorted({*OPERATORS, *EXPANDED})


@pytest.mark.parametrize(
    ("step", "fitting", "too_large"),
    [("Mul (x, x)", 46_000, 50_000), ("Add (x, x)", -(2**30), 2**30), ("Pow (x, x)", 9, 10)],
)
def test_an_int64_result_is_right_or_raises(write, step, fitting, too_large):
    path = write(f"g (int64[1] x) => (int64[1] y) {{ y = {step} }}", opset=18)
    model = nn.onnx.load(path)
    assert_close(model(np.int64([fitting])), run_file(path, np.int64([fitting]))[0])
    with pytest.raises(OverflowError, match="int32"):
        model(np.int64([too_large])).numpy()


NO_LIMIT = "<int64[1] top = {9223372036854775807}>"
INTEGERS = np.int64([2**24 + 1, -(2**24) - 3, 2**24 + 6])


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("y = ReduceMean (x)", [5_592_406]),
        ("n = Neg (x)  y = ReduceMean (n)", [-5_592_406]),
        (
            "k = Constant <value_ints = [46339, 304]> ()  y = ReduceL2 (k)",
            [46339],
        ),
        ("e = Constant <value_float = 1.0> ()  y = Pow (x, e)", INTEGERS),
        ("e = Constant <value_floats = [1.0, 0.0, 1.0]> ()  y = Pow (x, e)", [INTEGERS[0], 1, INTEGERS[2]]),
        ("y = Shrink <bias = 2.0> (x)", INTEGERS - [2, -2, 2]),
        (
            "one = Constant <value = int64[1, 1] {1}> ()  c = Flatten (x)  y = Gemm <alpha = 3.0> (c, one)",
            3 * INTEGERS[:, None],
        ),
        ("y = Min (x, top)", INTEGERS),
        ("b = Less (x, top)  y = Where (b, x, top)", INTEGERS),
    ],
)
def test_integers_keep_all_their_digits(write, steps, expected):
    model = nn.onnx.load(write(f"g (int64[3] x) => (int64[n] y) {NO_LIMIT} {{ {steps} }}", opset=18))
    assert_close(model(INTEGERS), np.asarray(expected))


@pytest.mark.parametrize(
    "steps",
    [
        "y = Max (x, top)",
        "n = Abs (x)  y = Sub (top, n)",
        "y = Identity (top)",
        "d = Cast <to = 11> (x)  y = Cast <to = 7> (d)",
        "y = Shrink <bias = 0.5> (x)",
        "f = Cast <to = 1> (x)  s = Mul (f, f)  y = Cast <to = 7> (s)",
    ],
)
def test_integers_that_would_lose_digits_raise(write, steps):
    model = nn.onnx.load(write(f"g (int64[3] x) => (int64[n] y) {NO_LIMIT} {{ {steps} }}", opset=18))
    with pytest.raises(OverflowError, match=r"int32|2\*\*24"):
        model(INTEGERS).numpy()


@pytest.mark.parametrize(
    ("steps", "dtype"),
    [
        ("h = Cast <to = 10> (x)", "float16"),
        ("h = Cast <to = 16> (x)", "bfloat16"),
        ("like = Cast <to = 10> (x)  h = CastLike (x, like)", "float16"),
    ],
)
def test_a_cast_to_16_bits_rounds_the_value_but_not_its_gradient(write, steps, dtype):
    model = nn.onnx.load(
        write(f"g (float[5] x) => (float[5] y) {{ {steps}  y = Cast <to = 1> (h) }}", opset=18)
    )
    x, tiny = nn.tensor(normal(5), requires_grad=True), np.float32(1e-9) * normal(5)
    assert_close(y := model(x), normal(5).astype(dtype).astype(np.float32), 0)
    assert_close(nn.grad(y, [x], tiny)[0], tiny, 0)


def test_sizes_that_the_file_computes_in_doubles_are_exact(write):
    text = """g (float[n] x) => (float[m] y) <double[1] share = {0.29}, int64[1] zero = {0}> {
        n = Shape (x)  d = Cast <to = 11> (n)  part = Mul (d, share)  end = Cast <to = 7> (part)
        y = Slice (x, zero, end) }"""
    assert nn.onnx.load(write(text, opset=18))(np.zeros(100)).shape == (int(100 * 0.29),) == (28,)


@pytest.mark.parametrize("turns", [0, 2])
def test_a_loop_gives_all_its_outputs_after_any_number_of_turns(write, turns):
    text = """g (int64 turns, float[3] x) => (float[3] last, float[n, 3] states, int64[n] counts) {
        last, states, counts = Loop (turns, , x) <body = turn (int64 i, bool go, float[3] s)
            => (bool on, float[3] doubled, float[3] state, int64 count) {
            on = Identity (go)  doubled = Add (s, s)  state = Neg (s)  count = Identity (i) }> }"""
    path, inputs = write(text, opset=18), (np.array(turns), normal(3))
    for result, expected in zip(nn.onnx.load(path)(*inputs), run_file(path, *inputs), strict=True):
        assert_close(result, expected)


@pytest.mark.parametrize(
    "step",
    [
        "Abs (x)",
        """If (on) <then_branch = yes () => (float[3] p) { p = Abs (x) },
            else_branch = no () => (float[3] q) { q = Neg (x) }>""",
    ],
)
def test_a_scan_of_no_steps_gives_all_its_outputs(write, step):
    text = f"""g (float[3] first, float[n, 3] xs, bool[n] ons) => (float[3] last, float[3, n] ys) {{
        last, ys = Scan (first, xs, ons) <num_scan_inputs = 2, scan_output_axes = [1],
            body = step (float[3] s, float[3] x, bool on) => (float[3] t, float[3] y) {{
            t = Add (s, x)  y = {step} }}> }}"""
    last, ys = nn.onnx.load(write(text, opset=18))(normal(3), np.zeros((0, 3)), np.zeros(0, bool))
    assert_close(last, normal(3))
    assert ys.shape == (3, 0)


def test_a_dropouts_seed_does_not_freeze_its_mask(write):
    text = """g (float[9] x) => (float[9] y) <float rate = {0.5}, bool on = {1}> {
        y = Dropout <seed = 1> (x, rate, on) }"""
    with pytest.raises(ValueError, match=r"Dropout.*seed"):
        nn.onnx.load(write(text, opset=18))(np.ones(9))


def test_the_nyquist_bin_of_a_real_signal_is_real(write):
    path = write("g (float[1, 512, 1] x) => (float[1, 257, 2] y) { y = DFT <onesided = 1> (x) }", opset=17)
    signal = normal(1, 512, 1)
    real, imaginary = nn.onnx.load(path)(signal).numpy()[0, -1]
    assert (real, imaginary) == (pytest.approx(np.fft.rfft(np.float64(signal.ravel()))[-1].real, 2e-6), 0)


def test_a_graphs_arithmetic_on_shapes_keeps_the_batch_free(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 18]>
    shapes (float[N, 6] x) => (float[N, M] y) {
        shape = Shape(x)
        first = Constant<value_ints = [0]>()
        two = Constant<value_ints = [2]>()
        rest = Constant<value_ints = [-1]>()
        batch = Gather(shape, first)
        doubled = Mul(batch, two)
        halves = Concat<axis = 0>(doubled, rest)
        rows = Reshape(x, halves)
        ones = ConstantOfShape<value = float[1] {1}>(doubled)
        column = Unsqueeze(ones, rest)
        wide = Concat<axis = 1>(rows, column)
        same = Div(doubled, two)
        whole = Concat<axis = 0>(same, rest)
        y = Reshape(wide, whole)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "shapes.onnx")
    nn.onnx.export(nn.onnx.load(tmp_path / "shapes.onnx"), (normal(2, 6),), tmp_path / "again.onnx")
    for size in (1, 5):
        assert_file_gives(
            tmp_path / "again.onnx", normal(size, 6), run_file(tmp_path / "shapes.onnx", normal(size, 6))
        )
