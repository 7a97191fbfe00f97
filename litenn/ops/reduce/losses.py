"""Loss functions. Each takes (prediction, target)."""

from litenn.core.operation import named, operation
from litenn.core.primitive import Decomposed
from litenn.core.tensor import Tensor, TensorLike, as_tensor, device_of
from litenn.graph import FLOAT32, INT32, Flow
from litenn.ops.arguments import check_choice
from litenn.ops.checks import check_range
from litenn.ops.elementwise.activations import below_max, log_softmax, sigmoid, softplus
from litenn.ops.elementwise.binary import clip, where
from litenn.ops.elementwise.formula import Elementwise, as_float, as_floats, setting_of
from litenn.ops.elementwise.unary import abs, isfinite, log, square
from litenn.ops.shape.creation import positions
from litenn.ops.shape.views import Broadcast, check_broadcasts_to, with_shape

# A probability below e⁻⁵⁵ of the largest counts as 0. Its gradient would soon be subnormal, and some CPUs
# take a hundred times as long to multiply by such numbers.
_POWER = Elementwise(
    "exp",
    "({0} < -55.0f ? 0.0f : 1.0f) * $exp2({0} * M_LOG2E_F)",
    8,
    flow=Flow.WIDENING,
    rule=lambda grad, out, x: [grad * out],
)


@operation
def cross_entropy(
    logits: TensorLike,
    labels: TensorLike,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    weight: TensorLike | None = None,
) -> Tensor:
    """-log softmax(logits)[label], with classes on the last axis. `labels` are integers or probabilities.

    Labels that equal `ignore_index` do not count. `label_smoothing` is the part of each label's weight that
    is spread over all classes. `reduction` is "mean" or "sum" over all elements, or "none".
    `weight` has a factor for each class. The mean over integer labels then divides by the sum of theirs.

    >>> round(nn.cross_entropy(nn.zeros((3, 2)), [0, 1, -1], ignore_index=-1).item(), 3)
    0.693
    """
    device = device_of(logits, labels, weight)
    logits, labels = as_float(logits, device), as_tensor(labels, device)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"cross_entropy: label_smoothing must lie in [0, 1], not {label_smoothing}")
    are_probabilities = labels.dtype == FLOAT32
    if not logits.ndim or labels.shape != (logits.shape if are_probabilities else logits.shape[:-1]):
        raise ValueError(
            f"cross_entropy: logits of shape {logits.shape} need integer labels of shape "
            f"{logits.shape[:-1]} or probabilities of their own shape, not {labels.dtype} {labels.shape}"
        )
    if weight is not None:
        weight = as_float(weight, device)
        if weight.shape != logits.shape[-1:]:
            raise ValueError(
                f"cross_entropy: weight needs one number for each of the {logits.shape[-1]} classes, "
                f"not the shape {weight.shape}"
            )
    if are_probabilities:
        if ignore_index is not None:
            raise ValueError("cross_entropy: ignore_index needs integer labels")
        targets = labels
        if label_smoothing:
            kept, spread = _shares(label_smoothing, logits)
            targets = labels * kept + spread / max(logits.shape[-1], 1)
        log_odds = named(log_softmax(logits), "log_odds")
        losses = -_weighted(targets if weight is None else targets * weight, log_odds).sum(-1)
        return reduce_loss("cross_entropy", losses, reduction)

    labels = labels.astype(INT32)
    counts = None if ignore_index is None else labels != ignore_index
    labels = labels if counts is None else where(counts, labels, 0)
    check_range("cross_entropy", labels, logits.shape[-1])
    shares = counts
    if weight is not None:
        label_weight = named(_at_labels(weight, labels), "label_weight")
        shares = label_weight if counts is None else where(counts, label_weight, 0.0)
    # Known before the losses, it lets their gradient be computed in the same pass over the logits.
    count = shares.sum() if shares is not None and reduction == "mean" else None
    if weight is None:
        losses = _label_losses(logits, labels, label_smoothing)
    else:
        losses = _weighted_label_losses(logits, labels, label_smoothing, weight, label_weight)
    if counts is not None:
        losses = where(counts, losses, 0.0)
    if count is not None:
        return losses.sum() / count
    return reduce_loss("cross_entropy", losses, reduction)


@operation
def mse_loss(prediction: TensorLike, target: TensorLike, reduction: str = "mean") -> Tensor:
    """(prediction - target)².

    `reduction` is "mean" or "sum" over all elements, or "none".

    >>> nn.mse_loss([1.0, 2.0], [1.0, 0.0]).item()
    2.0
    """
    prediction, target = matched("mse_loss", prediction, target)
    return reduce_loss("mse_loss", square(prediction - target), reduction)


@operation
def l1_loss(prediction: TensorLike, target: TensorLike, reduction: str = "mean") -> Tensor:
    """|prediction - target|.

    `reduction` is "mean" or "sum" over all elements, or "none".
    """
    prediction, target = matched("l1_loss", prediction, target)
    return reduce_loss("l1_loss", abs(prediction - target), reduction)


@operation
def huber_loss(
    prediction: TensorLike, target: TensorLike, delta: float = 1.0, reduction: str = "mean"
) -> Tensor:
    """Half of (prediction - target)² up to a difference of `delta`, and a straight line from there on.

    `reduction` is "mean" or "sum" over all elements, or "none".
    """
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be above 0, not {delta}")
    prediction, target = matched("huber_loss", prediction, target)
    error = prediction - target
    return reduce_loss("huber_loss", _Huber()(error, clip(error, -delta, delta)), reduction)


class _Huber(Decomposed):
    def decompose(self, error: Tensor, slope: Tensor) -> Tensor:
        return slope * (error - 0.5 * slope)

    def gradient(self, grad: Tensor, out: Tensor, error: Tensor, slope: Tensor) -> list[Tensor]:
        return [grad * slope]


@operation
def binary_cross_entropy_with_logits(
    prediction: TensorLike, target: TensorLike, reduction: str = "mean", pos_weight: TensorLike | None = None
) -> Tensor:
    """The cross-entropy of sigmoid(prediction) against the probabilities `target`, without overflow.

    `reduction` is "mean" or "sum" over all elements, or "none". `pos_weight` multiplies the loss of positive
    targets. It broadcasts to the prediction, so it may be a number, or one for each class.
    """
    op = "binary_cross_entropy_with_logits"
    x, target = matched(op, prediction, target)
    if pos_weight is not None:
        pos_weight = as_float(pos_weight, x.device)
        check_broadcasts_to(f"{op} (pos_weight and prediction)", pos_weight.shape, x.shape)
        losses = _weighted(pos_weight * target, softplus(-x)) + _weighted(1 - target, softplus(x))
        return reduce_loss(op, losses, reduction)
    return reduce_loss(op, _LogisticLoss()(x, Broadcast(x.shape)(target)), reduction)


class _LogisticLoss(Decomposed):
    def decompose(self, x: Tensor, target: Tensor) -> Tensor:
        slope = where(x > 0, 1 - target, -target)
        return where(slope == 0, 0.0, slope * x) + softplus(-abs(x))

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor, target: Tensor) -> list[Tensor]:
        return [grad * (sigmoid(x) - target), -grad * x]


def matched(op: str, prediction: TensorLike, target: TensorLike) -> list[Tensor]:
    """Both as floats. The target may not outgrow the prediction, as (N,) silently would against (N, 1)."""
    pair = as_floats(prediction, target)
    check_broadcasts_to(f"{op} (target and prediction)", pair[1].shape, pair[0].shape)
    return pair


def reduce_loss(op: str, losses: Tensor, reduction: str) -> Tensor:
    check_choice(op, "reduction", reduction, ("mean", "sum", "none"))
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def _label_losses(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    shifted = below_max(logits, -1)
    chosen = named(_at_labels(shifted, labels), "label_logit")
    if smoothing:
        kept, spread = _shares(smoothing, logits)
        chosen = kept * chosen + spread * shifted.mean(-1)
    return named(log(named(named(_POWER(shifted), "power").sum(-1), "total_power")) - chosen, "losses")


def _weighted_label_losses(
    logits: Tensor, labels: Tensor, smoothing: float, weight: Tensor, label_weight: Tensor
) -> Tensor:
    losses = _weighted(label_weight, _label_losses(logits, labels, 0.0))
    if smoothing:
        kept, spread = _shares(smoothing, logits)
        losses = kept * losses - spread * _weighted(weight, log_softmax(logits)).mean(-1)
    return losses


def _shares(smoothing: float, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Of a label's weight: what it keeps, and what is spread over all classes."""
    return setting_of(1 - smoothing, "kept", logits.device), setting_of(smoothing, "smoothing", logits.device)


def _at_labels(x: Tensor, labels: Tensor) -> Tensor:
    """As a sum over the classes, which fuses with the others, and needs no scatter for its gradient."""
    is_label = positions(x.shape[-1:], x.device) == with_shape(labels, (*labels.shape, 1))
    return where(named(is_label, "is_label"), x, 0.0).sum(-1)


def _weighted(weight: Tensor, term: Tensor) -> Tensor:
    """Their product, in which a weight of 0 cancels an infinite term."""
    return weight * where((weight == 0) & ~isfinite(term), 0.0, term)
