"""Multi-head attention."""

from litenn.core.tensor import Tensor, TensorLike, as_tensor
from litenn.modules.layers import Dense
from litenn.modules.module import Module
from litenn.ops.arguments import as_int, check_rate
from litenn.ops.attention import attention


class MultiHeadAttention(Module):
    """`nn.attention` on `heads` slices of the features, with the Dense layers `query key value out`.

    While training, it drops attention weights at the rate `dropout`.
    """

    def __init__(self, features: int, heads: int, dropout: float = 0.0) -> None:
        check_rate("MultiHeadAttention", "dropout", dropout)
        self._dropout = dropout
        self.heads = as_int("MultiHeadAttention", "heads", heads, least=1)
        if as_int("MultiHeadAttention", "features", features, least=1) % heads:
            raise ValueError(f"MultiHeadAttention: heads={heads} must divide features={features}")
        self.query, self.key, self.value, self.out = (Dense(features, features) for _ in range(4))

    def forward(
        self,
        x: TensorLike,
        context: TensorLike | None = None,
        mask: TensorLike | None = None,
        causal: bool = False,
    ) -> Tensor:
        """`x` (B, T, F) attends to `context` (B, S, F), or to itself.

        `mask` broadcasts to (B, heads, T, S). With `causal`, no query sees a later key.
        """
        features, device = len(self.out.weight), self.out.weight.device
        x = as_tensor(x, device)
        context = x if context is None else as_tensor(context, device)
        if any(each.ndim < 2 or each.shape[-1] != features for each in (x, context)):
            raise ValueError(
                f"MultiHeadAttention: x and context must be (B, T, {features}), "
                f"not {x.shape} and {context.shape}"
            )
        q, k, v = map(self._by_head, (self.query(x), self.key(context), self.value(context)))
        rate = self._dropout if self._dropout and self.is_training() else 0.0
        result: Tensor = self.out(attention(q, k, v, mask, causal, dropout=rate).swapaxes(-2, -3).flatten(-2))
        return result

    def _by_head(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape[:-1], self.heads, x.shape[-1] // self.heads).swapaxes(-2, -3)
