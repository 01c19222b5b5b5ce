"""A sentence encoder with 23 million weights. It needs huggingface_hub, and downloads 90 MB."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import fwdgraph as fg
from benchmarks.cases import EXECUTOR, Case, Entry, Job, Target, count_rows
from benchmarks.peers import in_onnx
from benchmarks.suites.imported import onnx_job

TOKENS = 32


def _job(rows: int, threads: int) -> Job:
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    tokens = np.random.default_rng(0).integers(1000, 30000, (rows, TOKENS))
    mask = (np.arange(TOKENS) < np.linspace(TOKENS, 5, rows)[:, None]).astype("int64")
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
    (expected,) = in_onnx.ort_session(path, threads).run(None, inputs)
    shapes = {"input_ids": ("batch", TOKENS)}
    job = onnx_job(path, inputs, {"last_hidden_state": expected}, threads, shapes)
    executor = Entry(EXECUTOR, lambda: fg.load(path, shapes=shapes).forward, outputs=lambda run: run.outputs)
    return replace(job, entries=[*job.entries, executor])


def cases(threads: int, data: Path | None) -> Iterator[Case]:
    for rows in (1, 8):
        name = f"all-MiniLM-L6-v2, {count_rows(rows)} of {TOKENS} tokens"
        yield Case(name, partial(_job, rows, threads), [Target(1)])
