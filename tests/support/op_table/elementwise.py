import math
import operator

import numpy as np
from checks import case, integers, normal, positive, together

import litenn as nn

X, Y, ROW = normal(3, 5), normal(3, 5, seed=1), normal(5)
WHOLE, DIVISOR = integers(3, 5, low=-9, high=9), np.int32([-4, -1, 1, 2, 7])
SPOILERS = np.float32([0, np.nan, np.inf, 0, -np.inf])
POSITIVE, WITHIN_ONE = positive(3, 5), 0.8 * np.sin(X)
SAME_AS_NUMPY = "abs sign square exp expm1 sin cos tanh floor ceil round"
erf, lgamma = (np.vectorize(each, otypes=[float]) for each in (math.erf, math.lgamma))


def same(name, function, *inputs):
    """For operators, where one lambda serves tensors and arrays."""
    return case(name, function, function, *inputs)


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


def tanh_gelu(x):
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def dropout_with_its_mask_undone(x):
    is_dropped = nn.dropout(nn.ones_like(x), 0.25, seed=3) == 0
    return 0.75 * nn.dropout(x, 0.25, seed=3) + x * is_dropped


def compare(a, b):
    return a < b, a <= b, a > b, a >= b, a == b, a != b


CASES = [
    *(case(name, getattr(nn, name), getattr(np, name), X) for name in SAME_AS_NUMPY.split()),
    *(case(name, getattr(nn, name), getattr(np, name), positive(3, 5)) for name in ("sqrt", "log", "log1p")),
    together(*(case(name, getattr(nn, name), getattr(np, name), POSITIVE) for name in ("log2", "log10"))),
    together(
        *(case(name, getattr(nn, name), getattr(np, name), WITHIN_ONE) for name in ("asin", "acos", "atanh")),
        case("sinh", lambda x: nn.sinh(2 * x), lambda x: np.sinh(2 * x), WITHIN_ONE),
        case("cosh", nn.cosh, np.cosh, WITHIN_ONE),
    ),
    case("lgamma", nn.lgamma, lgamma, np.float32([[-3.3, -1.5, -0.4, 0.3, 1], [1.4, 2, 2.7, 3.6, 9]])),
    case("tan", nn.tan, np.tan, X / 3),
    case("rsqrt", nn.rsqrt, lambda x: x**-0.5, positive(3, 5)),
    case("erf", nn.erf, erf, X),
    case("isnan", nn.isnan, np.isnan, np.float32([1, np.nan, np.inf])),
    case("isfinite", nn.isfinite, np.isfinite, np.float32([1, np.nan, -np.inf])),
    case("minimum", nn.minimum, np.minimum, X, ROW),
    case("maximum", nn.maximum, np.maximum, X, ROW),
    case("clip", lambda x: nn.clip(x, -0.5, 0.7), lambda x: np.clip(x, -0.5, 0.7), X),
    case("atan2", nn.atan2, np.arctan2, X, ROW),
    case(
        "nan_to_num",
        lambda x: nn.nan_to_num(x + nn.tensor(SPOILERS, x.dtype), 0.5, 2, -3),
        lambda x: np.nan_to_num(x + SPOILERS, nan=0.5, posinf=2, neginf=-3),
        X,
    ),
    case("where", nn.where, np.where, X > 0, Y, ROW),
    together(
        case("leaky_relu", nn.leaky_relu, lambda x: np.maximum(x, 0.2 * x), X),
        case("elu", lambda x: nn.elu(x, 0.7), lambda x: elu(x, 0.7), X),
        case("selu", nn.selu, lambda x: 1.050700987 * elu(x, 1.673263242), X),
        case("swish", nn.swish, lambda x: x / (1 + np.exp(-x)), X),
        case("softplus", nn.softplus, lambda x: np.logaddexp(x, 0), X),
        case("log_sigmoid", nn.log_sigmoid, lambda x: -np.logaddexp(-x, 0), X),
        case("gelu", nn.gelu, lambda x: x * (1 + erf(x / math.sqrt(2))) / 2, X),
        case("gelu", lambda x: nn.gelu(x, approximate=True), tanh_gelu, X),
    ),
    case("dropout", dropout_with_its_mask_undone, lambda x: x, X),
    case("relu", nn.relu, lambda x: np.maximum(x, 0), X),
    case("sigmoid", nn.sigmoid, lambda x: 1 / (1 + np.exp(-x)), X),
    case("softmax", nn.softmax, softmax, X),
    case("softmax on a middle axis", lambda x: nn.softmax(x, 1), lambda x: softmax(x, 1), normal(2, 3, 5)),
    case("log_softmax", nn.log_softmax, lambda x: np.log(softmax(x)), X),
    same("+ - * and unary -", lambda a, b: (a + b, a - b, a * b, -a), normal(3, 1), ROW),
    same("/", operator.truediv, X, positive(5)),
    same("**", lambda a, b: (a**b, a**2, a**3, a**-1.5, 2.0**b), positive(3, 5), ROW),
    same("// and %", lambda a, b: (a // b, a % b, a // -b, a % -b), 3 * X, positive(5)),
    same("numbers on either side", lambda x: (1 - x, 2 / (x * x + 1), 0.5 * x + 3), X),
    same(
        "integer arithmetic",
        lambda a, b: (a + b, a - b, a * b, a // b, a % b, a ** abs(b), -a),
        WHOLE,
        DIVISOR,
    ),
    same("bytes wrap", lambda a: (a + 200, a * a, a - 255, -a, ~a), np.uint8([0, 7, 100, 255])),
    same("uint32 wraps", lambda a: (a / 2).astype("uint32") * 2_654_435_761 % 1009, abs(WHOLE)),
    same("comparisons", compare, np.round(X), np.round(ROW)),
    same("logic", lambda a, b: (a & b, a | b, a ^ b, ~a, a + b, a * b), X > 0, Y > 0),
    same("bits", lambda a, b: (a & b, a | b, a ^ b, ~a), WHOLE, DIVISOR),
]
