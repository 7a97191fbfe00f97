"""Users' own ops: statements, kernels, gradients, and the check of those gradients."""

import numpy as np
import pytest
from checks import assert_close, counting, normal

import litenn as nn

m = nn.macros
X, ROW = normal(3, 5), normal(5)
cube = nn.elementwise("O = I*I*I;", "dI = 3.0f*I*I*dO;")
hypot = nn.dualwise("O = hypot(A, B);", "dA = dO*A/O; dB = dO*B/O;")
SCALE = """
// Both results of scale(x) have x's shape; kernel void no_kernel() {
float twice(float x) { return 2.0f * x; }
kernel __attribute__((vec_type_hint(float))) void scale (
    __global float* up, __global float* down, const float by, __global const float* x, int shift /* a, b */
) {
    const int i = get_global_id(0);
    up[i] = x[i] * by + shift;
    down[i] = twice(x[i]) / by;
}"""
scale = nn.CLKernel(SCALE, [(3, 5), (15,)])


def leaf(values):
    return nn.tensor(values, requires_grad=True)


@pytest.mark.parametrize("wrap", [nn.jit, lambda function: function], ids=["jit", "eager"])
def test_statements_and_their_gradients(wrap):
    def run(a, b):
        a, b = leaf(a), leaf(b)
        y = hypot(cube(a), b)
        return y, *nn.grad(y.sum(), [a, b])

    length = np.hypot(X**3, ROW)
    for result, wanted in zip(wrap(run)(X, ROW), (length, 3 * X**5 / length, (ROW / length).sum(0))):
        assert_close(result, wanted)


def test_statements_fuse_and_may_branch():
    step = nn.elementwise("""
        #define EDGE 0.5f
        const float x_1 = I, unused = 0;  // the names of a fused kernel are out of reach
        if (x_1 > EDGE) { O = 1; } else { O = -1; }""")
    function, x = nn.jit(lambda x: step(cube(x) + 1) * x), nn.tensor(X)
    with counting() as counts:
        y = function(x)
    assert counts.launches == 1
    assert_close(y, np.where(X**3 + 1 > 0.5, X, -X))


def test_missing_gradients_raise():
    x = leaf(X)
    (slope,) = nn.grad(cube(x).sum(), [x], create_graph=True)
    half = nn.dualwise("O = A * B;", "dA = dO * B; // dB is missing")
    assert_close(nn.grad(half(x, 2).sum(), [x])[0], np.full(X.shape, 2.0))
    for y, message in (
        (slope, "only once"),
        (half(2, x), "sets dB"),
        (scale(2.0, x, 0)[0], "custom_gradient"),
    ):
        with pytest.raises(NotImplementedError, match=message):
            y.sum().backward()


def test_a_kernel_takes_views_and_numbers():
    def run(x, by, shift):
        return *scale(by, x.T, shift), scale(2.0, nn.ones((3, 5)), -1)[0]

    jitted = nn.jit(run)
    for function, by in ((run, 4.0), (run, np.float32(2)), (jitted, np.float32(2)), (jitted, np.float32(4))):
        up, down, ones = function(nn.tensor(X.T), by, np.int32(3))
        assert_close(up, X * by + 3)
        assert_close(down, 2 * X.ravel() / by)
        assert_close(ones, np.ones((3, 5)))


def test_macros_and_work_sizes():
    source = f"""
        {m.include_hash()}
        {m.include_constants_pi()}
        {m.define_axes_accessor("I", (2, 3))}
        {m.define_axes_sizes("O", (2, 3))}
        __kernel void tour(__global float* O, __global float* noise) {{
            int flat = get_global_id(0) * O1 + get_global_id(1);
            {m.axes_idxs_from_var("o", 2, "flat + 0")}
            O[I_idx({m.axes_seq_enum("o", 2)})] = I_idx_mod(o0 - 5, o1 - 1) + PI_F * get_local_size(1);
            noise[flat] = hash_float2_uint(flat).y + 0 * hash_float_uint(flat);
        }}"""
    rolled, noise = nn.CLKernel(source, [(2, 3), (6,)], global_shape=(2, 3), local_shape=(1, 1))()
    assert_close(rolled, np.roll(np.arange(6).reshape(2, 3), (1, 1), (0, 1)) + np.pi)
    assert len({each for each in noise.numpy() if 0 <= each < 1}) == 6
    assert m.axes_seq_enum("o", 3, zero_axes=(2,), new_axis=("k", 1)) == "o0,k,o1,0"
    assert (m.axes_order_enum("o", (2, 0, 1)), m.axes_order_enum("o", "WH")) == ("o2,o0,o1", "ow,oh")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.elementwise("O = I +* 2;")(X), nn.KernelError, r"(?s)error.*line \d+: O = I \+\* 2;"),
        (
            lambda: nn.CLKernel(SCALE.replace("+ shift", "+ shfit"), [(1,)] * 2)(1.0, X, 1),
            nn.KernelError,
            r"(?s)error.*line 8: up\[i\] = x\[i\] \* by \+ shfit;",
        ),
        (
            lambda: nn.CLKernel("__kernel void f(int a {}", [(1,)])(),
            nn.KernelError,
            "line 1: __kernel void f",
        ),
        (lambda: nn.CLKernel("int f() { return 1; }", [(1,)])(), nn.KernelError, "exactly one"),
        (lambda: nn.elementwise("I * I"), ValueError, "must set O"),
        (lambda: hypot(X, X.T), ValueError, r"dualwise.*\(3, 5\) and \(5, 3\)"),
        (lambda: scale(1.0, X), TypeError, "scale has 5 parameters"),
        (lambda: scale(1, X, 1), TypeError, "`const float by` cannot take the int32 number 1"),
        (lambda: scale(1.0, 2.0, 1), TypeError, r"float\* x` cannot take the float32 number"),
        (lambda: scale(1.0, X > 0, 1), TypeError, "cannot take a bool tensor"),
        (lambda: scale(np.float64(1), X, 1), TypeError, "float64"),
        (lambda: nn.CLKernel(SCALE, X.shape), TypeError, "list of shapes"),
        (lambda: nn.CLKernel(SCALE, [(15,)], local_shape=4), ValueError, "must divide"),
        (lambda: nn.CLKernel(SCALE, [(2**20,)] * 2, None, 2**20)(1.0, X, 1), ValueError, "work-items"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_custom_gradient_with_options_and_several_results():
    def backward(grad, out, factor, x, shift):
        return [None, grad[0] * factor + grad[1] * out[1] + shift]

    both = nn.custom_gradient(lambda factor, x, shift: (x * factor, nn.exp(x)), backward)
    x = leaf(X)
    y = both(3, x, shift=1)[1]
    x.assign(0)
    assert_close(nn.grad(y.sum(), [x])[0], np.exp(X) + 1)


@pytest.mark.parametrize(("parts", "message"), [([], "gave 0 gradients"), ([ROW], r"\(3, 5\).*\(5,\)")])
def test_a_custom_gradient_must_fit(parts, message):
    with pytest.raises(ValueError, match=message):
        nn.custom_gradient(nn.exp, lambda grad, out, x: parts)(leaf(X)).sum().backward()


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (nn.softmax, X),
        (lambda x: nn.softmax(x).sum(), X),
        (nn.relu, [1e-4, -1e-4, 3]),
        (nn.log, [1e-3, 1, 1e4]),
        (nn.sin, [100.0, 0, -3]),
        (lambda x: nn.dropout(nn.exp(x), 0.5), X),
    ],
)
def test_gradcheck_accepts_right_gradients(function, x):
    assert nn.gradcheck(function, x, order=2)


def test_gradcheck_names_what_is_wrong():
    error = np.ones((3, 5))
    error[1, 2] = 1.03
    off = nn.custom_gradient(lambda a, b: a * b, lambda grad, out, a, b: [grad * b, grad * a * error])
    with pytest.raises(AssertionError, match=r"order 1 for input 1 is wrong at element \(1, 2\)"):
        nn.gradcheck(off, X + 3, X)
    assert nn.gradcheck(off, leaf(X + 3), X)

    once = nn.custom_gradient(nn.exp, lambda grad, out, x: [grad * out.detach()])
    assert nn.gradcheck(once, X)
    with pytest.raises(AssertionError, match="order 2 for input 0"):
        nn.gradcheck(once, X, order=2)
