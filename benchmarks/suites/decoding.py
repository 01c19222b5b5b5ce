"""Greedy decoding with distilgpt2 and a growing cache. It needs transformers, and downloads 350 MB.

A call takes one token and gives the likeliest next one. The feeds are a text that PyTorch decoded, so an
entry that passes the check would decode the same text. Its cache is emptied when the text starts again.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fwdgraph as fg
from benchmarks.cases import COMPILED, Call, Case, Entry, Job, Target

MODEL, PROMPT, TOKENS = "distilbert/distilgpt2", "The best way to learn a new language is", 64
LAYERS, HEADS, WIDTH = 6, 12, 768
HEAD = WIDTH // HEADS


def decoder(weights: dict[str, np.ndarray]) -> tuple[fg.Graph, dict[fg.Node, fg.Node]]:
    """One step of GPT-2, and the next value of each cache."""
    p = {name: fg.parameter(value, name) for name, value in weights.items()}
    names = [f"h.{layer}.attn.{kind}" for layer in range(LAYERS) for kind in ("keys", "values")]
    caches, state = {name: fg.input(name, (HEADS, "past", HEAD)) for name in names}, {}

    def linear(x: fg.Node, name: str) -> fg.Node:
        return x @ p[f"{name}.weight"] + p[f"{name}.bias"]

    def normalized(x: fg.Node, name: str) -> fg.Node:
        return fg.layer_norm(x, WIDTH, p[f"{name}.weight"], p[f"{name}.bias"])

    def remembered(new: fg.Node, name: str) -> fg.Node:
        cache = caches[name]
        state[cache] = fg.concatenate([cache, new], axis=1)
        return state[cache]

    def attention(x: fg.Node, name: str) -> fg.Node:
        qkv = linear(x, f"{name}.c_attn").reshape(3, HEADS, 1, HEAD)
        keys, values = remembered(qkv[1], f"{name}.keys"), remembered(qkv[2], f"{name}.values")
        mixed = fg.softmax(qkv[0] @ keys.mT * HEAD**-0.5) @ values
        return linear(mixed.reshape(1, WIDTH), f"{name}.c_proj")

    token, past = fg.input("token", (), "int64"), caches["h.0.attn.keys"].shape[1]
    x = fg.take(p["wte.weight"], token, axis=0) + p["wpe.weight"][past : past + 1]
    for layer in (f"h.{number}" for number in range(LAYERS)):
        x = x + attention(normalized(x, f"{layer}.ln_1"), f"{layer}.attn")
        hidden = fg.gelu(linear(normalized(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc"), approximate="tanh")
        x = x + linear(hidden, f"{layer}.mlp.c_proj")
    logits = normalized(x, "ln_f") @ p["wte.weight"].T
    return fg.Graph([fg.argmax(logits[0], axis=0), *state.values()]), state


def _ours(weights: dict[str, np.ndarray], threads: int) -> Call:
    graph, state = decoder(weights)
    stream = graph.stream(state, threads=threads)

    def step(feed: tuple[int, int]) -> Any:
        position, token = feed
        if position == 0:
            stream.reset()
        return stream(token)

    return step


def _in_torch(model: Any) -> Call:
    import torch

    cache = None

    @torch.inference_mode()
    def step(feed: tuple[int, int]) -> Any:
        nonlocal cache
        position, token = feed
        result = model(torch.tensor([[token]]), past_key_values=cache if position else None, use_cache=True)
        cache = result.past_key_values
        return result.logits.argmax().numpy()

    return step


def _job(threads: int) -> Job:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_num_threads(threads)
    model = AutoModelForCausalLM.from_pretrained(MODEL, use_safetensors=True).eval().requires_grad_(False)
    prompt = AutoTokenizer.from_pretrained(MODEL)(PROMPT, return_tensors="pt")
    text = model.generate(
        **prompt, max_length=TOKENS, do_sample=False, pad_token_id=model.config.eos_token_id
    )
    expected = model(text).logits[0].argmax(-1).tolist()
    weights = {name: value.numpy() for name, value in model.transformer.named_parameters()}
    entries = [Entry(COMPILED, partial(_ours, weights, threads)), Entry("PyTorch", partial(_in_torch, model))]
    read = [value for name, value in weights.items() if name != "wpe.weight"]
    return Job(entries, list(enumerate(text[0].tolist())), expected, bytes_read=sum(x.nbytes for x in read))


def cases(threads: int, data: Path | None) -> Iterator[Case]:
    yield Case(f"distilgpt2, each of {TOKENS} tokens", partial(_job, threads), [Target(2)])
