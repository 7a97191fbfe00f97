"""What the op table leaves out: far positions, 16 bits, and Llama's own code."""

import numpy as np
import pytest
from checks import assert_close, counting, normal
from narrow import EPSILON, wide
from op_table.algebra import rotary

import litenn as nn

FAR = np.float32([1001, 2503, 4099])  # which no 16-bit type holds


@pytest.mark.parametrize(("dtype", "precision"), [("bfloat16", "float32"), ("float32", "mixed")])
def test_angles_keep_their_digits(dtype, precision):
    x = nn.tensor(normal(3, 8), dtype)
    with nn.precision(precision):
        found = nn.jit(lambda x, at: nn.rotary(x @ nn.eye(8).astype(dtype), at) @ nn.eye(8).astype(dtype))(
            x, FAR
        )
    assert found.dtype == dtype
    assert_close(wide(found), rotary(wide(x), FAR), 2 * EPSILON["bfloat16"])


def test_heads_join_again_without_a_copy():
    x = normal(2, 5, 3, 8)
    joined = nn.rotary(nn.tensor(x).swapaxes(1, 2)).swapaxes(1, 2)
    with counting() as counts:
        joined = joined.reshape(2, 5, 24)
    assert counts.launches == 0
    assert_close(joined, rotary(x, np.arange(5)[:, None]).reshape(2, 5, 24))


@pytest.mark.peer
@pytest.mark.parametrize("base", [1e4, 5e5])
def test_it_agrees_with_llama(base):
    import torch
    from transformers.models.llama import modeling_llama as llama

    config = llama.LlamaConfig(head_dim=128, rope_parameters={"rope_type": "default", "rope_theta": base})
    x, positions = normal(2, 3, 50, 128), np.arange(50) + np.array([[0], [2000]])
    theirs = torch.tensor(x)
    turns = llama.LlamaRotaryEmbedding(config)(theirs, torch.tensor(positions))
    expected, _ = llama.apply_rotary_pos_emb(theirs, theirs, *turns)
    assert_close(nn.rotary(x, positions[:, None], base), expected.numpy(), 2e-4)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4, 5), {}, "even D"),
        ((4,), {}, "even D"),
        ((4, 6), {"positions": [0, 1, 2]}, "does not broadcast"),
        ((4, 6), {"base": 0}, "above 0"),
    ],
)
def test_bad_arguments_are_refused(shape, options, message):
    with pytest.raises(ValueError, match=message):
        nn.rotary(normal(*shape), **options)
