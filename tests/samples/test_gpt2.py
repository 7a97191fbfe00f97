"""The GPT-2 sample: its cache, its sampling and LoRA, and distilgpt2 against the `transformers` library."""

import json
import re
import sys

import gpt2
import gpt2_lora
import numpy as np
import pytest
from checks import assert_close, integers

import litenn as nn


def test_the_cache_changes_no_logit():
    model, ids = gpt2.GPT2(words=11, context=9, width=8, heads=2, layers=2), integers(2, 5, high=11)
    caches, advance = model.empty_caches(2, 7), nn.jit(model.advance)
    steps = [advance(ids[:, start:end], np.int32(start), caches) for start, end in ((0, 3), (3, 4), (4, 5))]
    assert_close(np.stack(steps, 1), nn.jit(model)(ids).numpy()[:, 2:])


@pytest.mark.parametrize(
    ("config", "cause"),
    [({"model_type": "bert"}, "'bert'"), ({"model_type": "gpt2", "activation_function": "relu"}, "'relu'")],
)
def test_other_models_are_refused(tmp_path, config, cause):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=cause):
        gpt2.load(tmp_path)


@pytest.mark.slow
def test_distilgpt2_agrees_with_transformers():
    import torch
    import transformers

    folder, prompt = gpt2_lora.download(), [464, 3290, 318, 257, 845]
    ours, theirs = gpt2.load(folder), transformers.GPT2LMHeadModel.from_pretrained(folder)
    written = list(gpt2_lora.generate(ours, prompt, 24, top_k=3, temperature=2.0))
    ids = np.int32([prompt + written])
    with torch.no_grad():
        logits = theirs(torch.tensor(ids)).logits.numpy()
    assert_close(nn.jit(ours)(ids), logits)
    ranks = [(row > row[token]).sum() for row, token in zip(logits[0, len(prompt) - 1 :], written)]
    assert set(ranks) == {0, 1, 2}


@pytest.mark.slow
def test_lora_learns_a_text_and_is_saved(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        common = ["--prompt", "Kernels", "--length", 6, "--top-k", 1]
        monkeypatch.setattr(sys, "argv", ["gpt2_lora.py", *map(str, [*common, *arguments])])
        gpt2_lora.main()
        return capsys.readouterr().out

    text, adapter = tmp_path / "text.txt", tmp_path / "adapter.safetensors"
    text.write_text("Kernels eat naïve tiles for breakfast. " * 4, "utf-8-sig")
    with pytest.raises(gpt2_lora.TextError, match="at least"):
        run(text)
    text.write_text("Kernels eat naïve tiles for breakfast. " * 40, "utf-8-sig")
    printed = run(text, "--steps", 8, "--output", adapter)
    before, after = map(float, re.search(r"loss (\S+) before, and after (\S+)", printed).groups())
    assert after < 0.9 * before and "147,456 trained weights" in printed
    assert run("--steps", 0, "--adapter", adapter) in printed
    with pytest.raises(ValueError, match="exceed the model's 1024"):
        run("--steps", 0, "--length", 1024)
