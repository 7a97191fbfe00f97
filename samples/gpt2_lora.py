"""Let distilgpt2 continue a prompt, teach it a text with LoRA, and let it write again."""

import argparse
import importlib.util
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flags
import gpt2
import numpy as np
from tqdm import trange
from transformer import TextError, read_text

import litenn as nn

PUBLISHED = "distilbert/distilgpt2"  # by Hugging Face, under the Apache 2.0 licence
FILES = ("config.json", "model.safetensors", "tokenizer.json")
END = "<|endoftext|>"
PASSAGE, BATCH = 64, 4


def download() -> Path:
    from huggingface_hub import hf_hub_download

    paths = [Path(hf_hub_download(PUBLISHED, name)) for name in FILES]
    return paths[0].parent


def read_tokenizer(folder: Path) -> Any:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8"))
    return tokenizer if tokenizers.__version__.startswith("0.") else tokenizer.compile()


@nn.jit
def next_token(
    model: gpt2.GPT2, ids: nn.Tensor, start: nn.Tensor, caches: list, k: int, heat: float
) -> nn.Tensor:
    logits, tokens = nn.topk(model.advance(ids, start, caches), k)
    return nn.take_along_axis(tokens, nn.categorical(logits / heat)[:, None])


def generate(
    model: gpt2.GPT2, prompt: list[int], length: int, top_k: int, temperature: float
) -> Iterator[int]:
    caches, ids, start = model.empty_caches(1, len(prompt) + length), np.int32([prompt]), 0
    for _ in range(length):
        # As a NumPy number, the place is an input. A Python int would be recorded anew for each token.
        ids, start = next_token(model, ids, np.int32(start), caches, top_k, temperature), start + ids.shape[1]
        yield ids.item()


def loss_on(model: gpt2.GPT2, passages: nn.Tensor) -> nn.Tensor:
    return nn.cross_entropy(model(passages[:, :-1]), passages[:, 1:])


def train(model: gpt2.GPT2, passages: np.ndarray, steps: int) -> None:
    rate = nn.optim.cosine(0.003, steps, warmup=steps // 10)
    optimizer = nn.optim.Adam(model.trainables(), lr=rate, clipnorm=1.0)

    @nn.jit
    def step(batch: nn.Tensor) -> nn.Tensor:
        optimizer.zero_grad()
        loss = loss_on(model, batch)
        loss.backward()
        optimizer.step()
        return loss

    rng = np.random.default_rng(0)
    for _ in (progress := trange(steps, unit="step")):
        progress.set_postfix_str(f"loss {step(rng.choice(passages, BATCH)):.3f}", refresh=False)


def cut(ids: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Passages to train on, and up to 16 from the text's last tenth to hold out."""
    if len(ids) < 2 * (PASSAGE + 1):
        raise TextError(f"the text has {len(ids)} tokens, and training takes at least {2 * (PASSAGE + 1)}")
    passages = np.int32(ids[: len(ids) - len(ids) % (PASSAGE + 1)]).reshape(-1, PASSAGE + 1)
    training, held_out = np.split(passages, [len(passages) * 9 // 10])
    return training, held_out[:: math.ceil(len(held_out) / 16)]


def write(model: gpt2.GPT2, tokenizer: Any, options: argparse.Namespace) -> None:
    (end,) = tokenizer.encode(END).ids
    ids = tokenizer.encode(options.prompt).ids or [end]
    if len(ids) + options.length > model.context:
        raise ValueError(
            f"the prompt's {len(ids)} tokens and --length {options.length} exceed the model's {model.context}"
        )
    top_k = min(options.top_k, len(model.wte.weight))
    for token in generate(model, list(ids), options.length, top_k, options.temperature):
        if token == end:
            break
        ids.append(token)
    print(tokenizer.decode(ids), end="\n\n", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="?", help="a UTF-8 file (default: Python's own help topics)")
    parser.add_argument("--model", type=Path, metavar="FOLDER", help=f"a GPT-2 (default: get {PUBLISHED})")
    parser.add_argument("--prompt", default="The most important thing about a good program is")
    parser.add_argument("--length", type=flags.count, default=60, help="how many tokens to write")
    parser.add_argument("--top-k", type=flags.count, default=50, help="among how many to draw each")
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--steps", type=int, default=100, help="0 only writes")
    parser.add_argument("--rank", type=flags.count, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--adapter", type=Path, metavar="FILE", help="start from what --output has saved")
    parser.add_argument("--output", type=Path, default=Path("lora.safetensors"), metavar="FILE")
    options = parser.parse_args()
    if options.steps < 0 or not 0 < options.temperature < math.inf:
        parser.error("--steps must be at least 0, and --temperature above 0. For no chance, use --top-k 1")
    if options.output.is_dir() or not options.output.parent.is_dir():
        parser.error(f"--output must name a file in a folder that exists, not {options.output}")
    if not all(map(importlib.util.find_spec, ["tokenizers", *["huggingface_hub"] * (options.model is None)])):
        parser.error('this sample needs two extras. In a clone: pip install ".[hub,text]"')
    return options


def main() -> None:
    options = parse_options()
    folder = options.model or download()
    tokenizer = read_tokenizer(folder)
    passages = cut(tokenizer.encode(read_text(options.text)).ids) if options.steps else None
    nn.seed(options.seed)
    model = gpt2.load(folder)
    adapter = gpt2.add_lora(model, options.rank)
    if options.adapter:
        adapter.load_state(nn.load(options.adapter))
    write(model, tokenizer, options)
    if passages is None:
        return

    training, held_out = passages
    measure = nn.jit(loss_on)
    before = measure(model, held_out).item()
    train(model, training, options.steps)
    nn.save(options.output, adapter.state())
    write(model, tokenizer, options)
    print(f"held-out loss {before:.3f} before, and after {measure(model, held_out):.3f}")
    print(f"wrote the {sum(x.size for x in adapter.trainables()):,} trained weights to {options.output}")


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="replace")  # a console may lack some of the text's characters
    try:
        main()
    except (TextError, nn.DeviceError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
