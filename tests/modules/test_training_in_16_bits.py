"""`Module.astype`, and optimizers on 16-bit weights."""

import copy

import numpy as np
import pytest
from checks import assert_close, integers, normal
from narrow import EPSILON, TYPES, assert_near, assert_same_bits, each_type, rounded, wide
from onnx_checks import leaves

import litenn as nn

IMAGES, SEQUENCES = normal(2, 4, 5, 5), normal(5, 2, 4)
MODULES = {
    "Dense": (lambda: nn.Dense(4, 3), SEQUENCES),
    "Embedding": (lambda: nn.Embedding(5, 3), integers(2, 40)),
    "PReLU": (lambda: nn.PReLU(4), IMAGES),
    "Snake": (lambda: nn.Snake(4, correction="std"), IMAGES),
    "Conv1D": (lambda: nn.Conv1D(2, 3, 3), SEQUENCES),
    "ConvTranspose2D": (lambda: nn.ConvTranspose2D(4, 3, 3), IMAGES),
    "SeparableConv2D": (lambda: nn.SeparableConv2D(4, 3, 3), IMAGES),
    "BatchNorm2D": (lambda: nn.BatchNorm2D(4), IMAGES),
    "GroupNorm": (lambda: nn.GroupNorm(2, 4), IMAGES),
    "InstanceNorm2D": (lambda: nn.InstanceNorm2D(4), IMAGES),
    "LayerNorm": (lambda: nn.LayerNorm(4), SEQUENCES),
    "RMSNorm": (lambda: nn.RMSNorm(4), SEQUENCES),
    "MultiHeadAttention": (lambda: nn.MultiHeadAttention(4, 2), SEQUENCES),
    "SRU": (lambda: nn.SRU(4, 3), SEQUENCES),
    "SRU of ops": (lambda: nn.SRU(4, 4, 1, use_kernel=False), SEQUENCES),
    "GRU": (lambda: nn.GRU(4, 3), SEQUENCES),
    "LSTM": (lambda: nn.LSTM(4, 3, bidirectional=True), SEQUENCES),
}
QUICK = ("BatchNorm2D", "Embedding")
OPTIMIZERS = {
    "SGD": lambda tensors: nn.optim.SGD(tensors, lr=1e-4),
    "momentum": lambda tensors: nn.optim.SGD(tensors, lr=1e-4, momentum=0.9, clipnorm=0.5, weight_decay=0.1),
    "Adam": lambda tensors: nn.optim.Adam(tensors, lr=1e-4, lr_dropout=0.3),
    "RMSprop": lambda tensors: nn.optim.RMSprop(tensors, lr=1e-4),
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(name, dtype, marks=() if name in QUICK and dtype == "bfloat16" else pytest.mark.slow)
        for name in MODULES
        for dtype in TYPES
    ],
)
@pytest.mark.sweep(4)
def test_a_converted_module_gives_what_its_rounded_weights_give_in_float32(name, dtype):
    def run(model, x):
        outputs = leaves(model(x))
        loss = sum((y * normal(*y.shape)).sum() for y in outputs)
        return [*outputs, *nn.grad(loss, model.trainables())]

    make, array = MODULES[name]
    model = make().astype(dtype)
    twin, is_float = copy.deepcopy(model).astype("float32"), array.dtype == np.float32
    x = nn.tensor(array, dtype if is_float else None)
    expected = run(twin, x.numpy())
    for results in (run(model, x), nn.jit(run)(model, x)):
        for result, wanted in zip(results, expected, strict=True):
            # The keys' bias has no gradient but rounding errors.
            assert_near(result, wanted if abs(wide(wanted)).max() > 1e-5 else result, dtype)
    assert leaves(model(array))[0].dtype == ("float32" if is_float else dtype)


def test_astype_converts_floats_in_place():
    model = nn.Sequential(nn.Dense(2, 2), nn.BatchNorm1D(2), nn.Dense(2, 2))
    model[2].weight = weight = model[0].weight
    model.table, model.count = nn.tensor([0.1]), nn.tensor([7])
    model[2].bias.requires_grad = False
    weight.grad, before = np.full((2, 2), 0.1), weight.numpy()
    model[1].astype = "an attribute of the user's"
    assert model.astype("bfloat16") is model
    others = {name: x.dtype.name for name, x in model.state().items() if x.dtype != "bfloat16"}
    assert others == {"1.running_mean": "float32", "1.running_var": "float32", "count": "int32"}
    assert model[0].weight is model[2].weight is weight
    assert len(model.trainables()) == 4
    assert_same_bits(weight, before.astype("bfloat16"))
    assert_same_bits(weight.grad, np.full((2, 2), 0.1, "bfloat16"))
    assert_same_bits(model.astype("float32").table, rounded([0.1], "bfloat16"))


def test_astype_refuses_integers_and_jit():
    model = nn.Dense(2, 2)
    with pytest.raises(TypeError, match="float32, float16 or bfloat16"):
        model.astype("int32")
    with pytest.raises(nn.JitError, match="convert a model"):
        nn.jit(lambda: model.astype("float16"))()
    assert model.weight.dtype == "float32"


def test_a_jitted_function_follows_a_conversion():
    model, x = nn.Dense(3, 2), nn.tensor(normal(4, 3))
    functions = [lambda x: model.weight * 2, lambda x: x.astype(model.weight.dtype)]
    jitted = [nn.jit(each) for each in functions]
    for dtype in ("float32", "bfloat16", "float16", "float32"):
        model.astype(dtype)
        for function, replay in zip(functions, jitted):
            assert_same_bits(replay(x), function(x))


@pytest.mark.parametrize("run", [lambda step: step, nn.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("name", "dtype"), list(zip(OPTIMIZERS, 2 * TYPES)))
def test_an_optimizer_loses_no_small_update(name, dtype, run):
    start, slope = rounded(2 + normal(9) / 4, dtype), rounded(normal(9, seed=1), dtype)

    def trained(dtype):
        nn.seed(0)
        weight = nn.tensor(start, dtype, requires_grad=True)
        optimizer = OPTIMIZERS[name]([weight])

        @run
        def step():
            weight.grad = slope
            optimizer.step()

        for _ in range(200):
            step()
        return weight, optimizer.state()

    (weight, state), (expected, _) = trained(dtype), trained("float32")
    assert {x.dtype.name for x in state.values()} == {"float32", "int32"}
    assert_close(state["0.master"], expected, 1e-6)
    assert_same_bits(weight, state["0.master"].numpy().astype(dtype))
    assert (wide(weight) != start).any()


@each_type
def test_an_optimizer_goes_on_from_an_assigned_weight(dtype):
    weight = nn.tensor([1.0, 1.0], dtype, requires_grad=True)
    optimizer = nn.optim.SGD([weight], lr=EPSILON[dtype] / 4)
    weight.grad = [-1, -1]
    step = nn.jit(optimizer.step)
    step()
    weight.assign([1, -5])
    step(), step()
    assert weight.numpy().tolist() == [1 + EPSILON[dtype], -5]


def test_momentum_can_be_switched_on_later():
    optimizer = nn.optim.SGD([nn.tensor([1.0], "bfloat16", requires_grad=True)])
    optimizer.momentum = 0.9
    assert optimizer.state()["0.a"].dtype == "float32"


def test_an_optimizer_from_before_a_conversion_is_refused():
    model = nn.Dense(2, 2)
    optimizer = nn.optim.SGD(model.trainables())
    steps = [optimizer.step, nn.jit(optimizer.step)]
    model.weight.grad = np.ones((2, 2))
    steps[1]()
    model.astype("float16")
    for step in steps:
        with pytest.raises(ValueError, match="Make the optimizer after astype"):
            step()
    assert optimizer.iteration == 1
