"""GPT-2 under the names of its published weights, with a cache of keys and values, and LoRA."""

import json
from pathlib import Path

import numpy as np

import litenn as nn

Cache = tuple[nn.Tensor, nn.Tensor]  # a layer's keys and values, each (B, heads, places, D)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.heads = heads
        self.c_attn, self.c_proj = nn.Dense(width, 3 * width), nn.Dense(width, width)

    def forward(self, x: nn.Tensor, places: nn.Tensor, cache: Cache | None) -> nn.Tensor:
        q, k, v = self.c_attn(x).reshape(*x.shape[:2], 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        if cache is None:
            mixed = nn.attention(q, k, v, causal=True)
        else:
            # The cache keeps its shape and a mask hides the unwritten places, so one recording serves all.
            keys, values = cache
            keys[:, :, places], values[:, :, places] = k, v
            mixed = nn.attention(q, keys, values, mask=nn.arange(keys.shape[2]) <= places[:, None])
        return self.c_proj(mixed.swapaxes(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.ln_1, self.attn, self.ln_2 = nn.LayerNorm(width), Attention(width, heads), nn.LayerNorm(width)
        self.mlp = {"c_fc": nn.Dense(width, 4 * width), "c_proj": nn.Dense(4 * width, width)}

    def forward(self, x: nn.Tensor, places: nn.Tensor, cache: Cache | None) -> nn.Tensor:
        x = x + self.attn(self.ln_1(x), places, cache)
        return x + self.mlp["c_proj"](nn.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate=True))


class GPT2(nn.Module):
    def __init__(self, words: int, context: int, width: int, heads: int, layers: int) -> None:
        self.context, self.heads, self.head_size = context, heads, width // heads
        self.wte, self.wpe = nn.Embedding(words, width), nn.Embedding(context, width)
        self.h, self.ln_f = [Block(width, heads) for _ in range(layers)], nn.LayerNorm(width)

    def forward(self, ids: nn.Tensor) -> nn.Tensor:
        """For ids (B, T), the logits of the token after each."""
        return self._logits(self._states(ids, nn.arange(ids.shape[1]), [None] * len(self.h)))

    def empty_caches(self, batch: int, places: int) -> list[Cache]:
        shape = (batch, self.heads, places, self.head_size)
        return [(nn.zeros(shape), nn.zeros(shape)) for _ in self.h]

    @nn.no_grad()
    def advance(self, ids: nn.Tensor, start: nn.Tensor, caches: list[Cache]) -> nn.Tensor:
        """Add ids (B, T) to the caches, from the place `start` on. Returns the logits of the next token."""
        return self._logits(self._states(ids, start + nn.arange(ids.shape[1]), caches)[:, -1])

    def _states(self, ids: nn.Tensor, places: nn.Tensor, caches: list) -> nn.Tensor:
        x = self.wte(ids) + self.wpe(places)
        for block, cache in zip(self.h, caches):
            x = block(x, places, cache)
        return x

    def _logits(self, states: nn.Tensor) -> nn.Tensor:
        return nn.dense(self.ln_f(states), self.wte.weight)


class LoRA(nn.Module):
    """A frozen layer plus a trained product of low rank, which starts at zero (Hu et al., 2021)."""

    def __init__(self, layer: nn.Dense, rank: int) -> None:
        out_ch, in_ch = layer.weight.shape
        up = nn.Dense(rank, out_ch, use_bias=False, weight_init=nn.initializer.Scalar(0))
        self.layer, self.change = layer, nn.Sequential(nn.Dense(in_ch, rank, use_bias=False), up)

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        return self.layer(x) + self.change(x)


def add_lora(model: GPT2, rank: int) -> nn.Module:
    """Freeze the model, and let its queries, keys and values change. Returns just the new layers, to save."""
    model.set_trainable(False)
    for block in model.h:
        block.attn.c_attn = LoRA(block.attn.c_attn, rank)
    return nn.Sequential(*(block.attn.c_attn.change for block in model.h))


def load(folder: Path) -> GPT2:
    """From config.json and model.safetensors, as Hugging Face's models of the GPT-2 family have them."""
    config = json.loads((folder / "config.json").read_text("utf-8"))
    if config.get("model_type") != "gpt2":
        raise ValueError(f"{folder} holds a model of the type {config.get('model_type')!r}, and not 'gpt2'")
    expected = {"activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "scale_attn_weights": True}
    for name, value in (expected | {"scale_attn_by_inverse_layer_idx": False}).items():
        if config.get(name, value) != value:
            raise ValueError(f"{folder} has {name} = {config[name]!r}, and this sample knows only {value!r}")
    model = GPT2(*(config[name] for name in ("vocab_size", "n_positions", "n_embd", "n_head", "n_layer")))
    weights = {
        name.removeprefix("transformer."): np.transpose(x) if ".c_" in name else x  # stored as (in, out)
        for name, x in nn.load(folder / "model.safetensors").items()
        if not name.endswith((".attn.bias", ".attn.masked_bias"))  # the causal mask
    }
    nn.interop.load_torch_weights(model, weights)
    return model
