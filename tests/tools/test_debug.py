"""`nn.debug`: finding a NaN, printing from recorded code, and turning jit off."""

import inspect
import re

import numpy as np
import pytest
from checks import assert_close, normal

import litenn as nn


def next_line():
    return re.escape(f"{__file__}:{inspect.currentframe().f_back.f_lineno + 1}")


class Length(nn.Module):
    def forward(self, x):
        type(self).lines = next_line()
        squares = x * x
        return nn.sqrt(squares.sum(1))  # whose slope at 0 is infinite


class Net(nn.Module):
    def __init__(self):
        self.blocks = [nn.Dense(3, 4), nn.Sequential(nn.relu, Length())]
        self.optimizer = nn.optim.Adam(self.trainables())

    def forward(self, x):
        return self.blocks[1](self.blocks[0](x)).mean()

    def step(self, x):
        self.optimizer.zero_grad()
        loss = self(x)
        loss.backward()
        self.optimizer.step()
        return loss


def test_a_nan_in_the_backward_pass_of_a_jitted_step():
    net, zeros = Net(), np.zeros((2, 3), np.float32)
    net.blocks[0].weight.assign(1)
    step = nn.jit(net.step)
    step(zeros + 1)
    net.blocks[0].bias.assign(0)
    before = net.blocks[0].weight.numpy()
    layer = re.escape(" (in the layer blocks.1.1 of Net)")
    with nn.debug.check_nans(), pytest.raises(FloatingPointError) as caught:
        step(zeros)
    found = f"the gradient of multiply at {net.blocks[1][1].lines}{layer} gave the first NaN"
    assert re.fullmatch(f"{found}.* infinity .* the gradient of sqrt at .*{layer}", str(caught.value))
    assert (net.blocks[0].weight.numpy() == before).all() and net.optimizer.iteration == 1


@pytest.mark.filterwarnings("ignore:the jitted")  # Length looks up its own line
def test_checks_change_no_result_and_leave_no_trace():
    def losses(checked_steps):
        nn.seed(0)
        net, x, runtime = Net(), np.abs(normal(2, 3)), nn.devices.get_current().runtime
        net.blocks[0].weight.assign(1)
        step, found = nn.jit(net.step), []
        for number in range(3):
            first = runtime.launch_count
            found.append((nn.debug.check_nans()(step) if number in checked_steps else step)(x).item())
        return found, runtime.launch_count - first

    (plain, launches), (checked, launches_afterwards) = losses([]), losses([1])
    assert_close(checked, plain)
    assert launches_afterwards == launches


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_first_of_several_forward_ops_is_named(dtype):
    x = nn.tensor([1.0, -1.0], dtype=dtype)
    line = next_line()
    run = lambda: nn.sqrt(nn.log(x)).sum()  # noqa: E731
    with (
        nn.debug.check_nans(),
        pytest.raises(FloatingPointError, match=f"^log at {line} gave the first NaN$"),
    ):
        run()


def test_a_nan_in_the_data_is_not_blamed_on_an_op():
    data = np.float32([1, np.nan])
    with nn.debug.check_nans():
        x = nn.tensor(data).reshape(1, 2)[0]
        assert nn.where(nn.isnan(x), 0, x).tolist() == [1, 0]
        for given in (x, data):
            with pytest.raises(FloatingPointError, match=r"exp at .* was given a NaN"):
                nn.exp(given)


def test_an_optimizer_that_makes_a_nan_changes_nothing():
    w = nn.tensor([0.0, 1.0], requires_grad=True)
    optimizer = nn.optim.Adam([w])
    with nn.debug.check_nans():
        nn.sqrt(w).sum().backward()
        with pytest.raises(FloatingPointError, match=r"^Adam at .* infinity .* gradient of sqrt"):
            optimizer.step()
    assert w.tolist() == [0, 1] and optimizer.iteration == 0


def test_a_gradient_that_nobody_wants_is_not_checked():
    x, power = (nn.tensor(each, requires_grad=True) for each in (-2.0, 2.0))
    with nn.debug.check_nans():
        assert nn.grad(x**power, [x])[0].item() == -4
        with pytest.raises(FloatingPointError, match="gradient of power"):
            nn.grad(x**power, [power])


def test_checks_inside_a_jitted_function_are_replayed():
    @nn.jit
    def slope(x):
        with nn.debug.check_nans():
            x = nn.tensor(x, requires_grad=True)
            return nn.grad(nn.sqrt(nn.log(x) * 0).sum() + x.sum(), [x])[0]

    for x, culprit in ((-1, "log"), (2, "the gradient of multiply"), (0, "multiply")):
        with pytest.raises(FloatingPointError, match=f"^{culprit} at "):
            slope(np.float32([x])).numpy()


def test_the_op_inside_a_scan_is_named():
    first = nn.tensor(1.0, requires_grad=True)
    with nn.debug.check_nans():
        with pytest.raises(FloatingPointError, match=r"^log at "):
            nn.scan(lambda c, x: (nn.sqrt(c) + nn.log(x), None), first, nn.tensor([1.0, -1.0, 1.0]))
        last, _ = nn.scan(lambda c, x: (nn.sqrt(c * x), None), first, nn.tensor([1.0, 0.0]))
        with pytest.raises(FloatingPointError, match=r"^the gradient of multiply at "):
            last.backward()


def test_print_shows_each_calls_own_values(capsys):
    total = nn.tensor(0.0)

    def add(x):
        nn.debug.print("{0} + {x[0]} {0:.2f} {unit}", total, x=[x], unit="{kg}")
        total.assign(total + x.sum())
        nn.debug.print("{} {}", total, (total > 0.15).astype("bfloat16")[None])
        nn.debug.print("done")

    add = nn.jit(add)
    for x in (0.1, 0.1):
        assert add(np.float32([x])) is None
    assert (
        capsys.readouterr().out
        == "0.0 + [0.1] 0.00 {kg}\n0.1 [0.]\ndone\n0.1 + [0.1] 0.10 {kg}\n0.2 [1.]\ndone\n"
    )


@pytest.mark.parametrize("wrap", [lambda f: f, nn.jit])
def test_print_in_each_step_of_a_scan_and_its_gradient(wrap, capsys):
    def shown(grad, out, x):
        nn.debug.print("back {}", grad)
        return [grad]

    def step(carry, x):
        nn.debug.print("{} times {}", carry, x)
        return nn.custom_gradient(lambda x: x + 0, shown)(carry) * x, None

    first = nn.tensor(1.0, requires_grad=True)
    wrap(lambda xs: nn.scan(step, first, xs, reverse=True)[0].backward())(nn.tensor([2.0, 3.0]))
    assert capsys.readouterr().out == "1.0 times 3.0\n3.0 times 2.0\nback 2.0\nback 6.0\n"


def test_no_jit_runs_the_python_of_each_call(monkeypatch):
    def look(x, seen):
        seen.append(x.tolist())
        return type(x)

    seen, jitted = [], nn.jit(look)
    with nn.debug.no_jit():
        assert [jitted(np.float64([each]), seen) for each in (1, 2)] == [nn.Tensor] * 2
    monkeypatch.setenv("LITENN_JIT", "0")
    nn.jit(look)(np.int64(3), seen)
    assert seen == [[1], [2], 3]
    with pytest.raises(nn.JitError):
        jitted(np.float64([1]), seen)
    monkeypatch.setenv("LITENN_JIT", "off")
    with pytest.raises(ValueError, match="LITENN_JIT must be 0 or 1"):
        nn.jit(look)
