"""Runs each case in a fresh process, so that allocators and peak memory are its own."""

import logging
import multiprocessing
import os
import resource
import statistics
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import torch


def isolated(function, *arguments, environment=None):
    context = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, environment or {}), ProcessPoolExecutor(1, context) as pool:
        return pool.submit(quietly, function, *arguments).result()


def quietly(function, *arguments):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    return function(*arguments)


def peak_memory(device="cpu"):
    """Gigabytes: resident memory on a CPU, allocated tensors on CUDA."""
    if device == "cuda":
        return torch.cuda.max_memory_allocated() / 1e9
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def now(device="cpu"):
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def median_seconds(function, repeats=5, device="cpu"):
    """After one call to warm up."""
    function()
    seconds = []
    for _ in range(repeats):
        started = now(device)
        function()
        seconds.append(now(device) - started)
    return statistics.median(seconds)


def heading(*columns):
    print()
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    texts = (f"{cell:.3g}" if isinstance(cell, float) and cell < 999 else cell for cell in cells)
    print(
        "|",
        " | ".join(f"{text:,.0f}" if isinstance(text, float) else str(text) for text in texts),
        "|",
        flush=True,
    )
