"""distilgpt2's time for a token, with a cache of keys and values and top-k sampling.

python benchmarks/generation.py
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import transformers
from timing import announce_devices, print_heading, print_row, settle

sys.path.append(str(Path(__file__).parents[1] / "samples"))
import gpt2
import gpt2_lora

ROUNDS = 5
TOP_K = 50


@torch.inference_mode()
def their_tokens(model: torch.nn.Module, prompt: list[int], length: int, top_k: int) -> Iterator[int]:
    """A bare loop, which is quicker than `model.generate`."""
    ids, cache = torch.tensor([prompt], device=model.device), None
    for _ in range(length):
        out = model(ids, cache=cache, use_cache=True, logits_to_keep=1)
        logits, tokens = out.logits[:, -1].topk(top_k)
        ids, cache = tokens.gather(1, torch.multinomial(logits.softmax(-1), 1)), out.cache
        yield ids.item()


def ms_a_token(generate: Callable[[], Iterator[int]]) -> float:
    """Without the first, which reads the prompt."""
    tokens = generate()
    next(tokens)
    start = time.perf_counter()
    count = len(list(tokens))
    return 1e3 * (time.perf_counter() - start) / count


def main() -> None:
    folder = gpt2_lora.download()
    theirs = transformers.GPT2LMHeadModel.from_pretrained(folder).to(announce_devices())
    sides = partial(gpt2_lora.generate, gpt2.load(folder), temperature=1.0), partial(their_tokens, theirs)
    print_heading("Tokens of prompt, and written", "litenn, ms", "PyTorch, ms", "Ratio")
    for prompt_length, length in ((8, 64), (900, 64)):
        prompt = [*range(1000, 1000 + prompt_length)]
        ours, their = ([*side(prompt, length, top_k=1)] for side in sides)
        assert ours == their
        runs = [partial(side, prompt, length, top_k=TOP_K) for side in sides]
        settle(partial(next, (token for _ in range(ROUNDS) for token in runs[0]())))
        our_ms, their_ms = map(statistics.median, zip(*([*map(ms_a_token, runs)] for _ in range(ROUNDS))))
        print_row(
            f"{prompt_length}, {length}", f"{our_ms:.2f}", f"{their_ms:.2f}", f"{our_ms / their_ms:.2f}"
        )


if __name__ == "__main__":
    main()
