"""Writes a whisper model with random F32 weights, small enough to trace on an emulated processor.

random_whisper.py WHISPER_TREE MODEL
"""

import struct
import sys
from pathlib import Path

import numpy as np

WIDTH, HEADS, FRAMES, TOKENS = 36, 2, 64, 16  # a row is no multiple of SVE's vectors
WORDS, MELS = 51865, 80  # those of the file that gives the filters and the vocabulary


def shapes():
    """In ggml's order."""
    yield "encoder.positional_embedding", (WIDTH, FRAMES)
    yield "decoder.positional_embedding", (WIDTH, TOKENS)
    yield "decoder.token_embedding.weight", (WIDTH, WORDS)
    layers = {"encoder.conv1": (3, MELS, WIDTH), "encoder.conv2": (3, WIDTH, WIDTH)}
    layers |= {"encoder.ln_post": (WIDTH,), "decoder.ln": (WIDTH,)}
    for block in ("encoder.blocks.0", "decoder.blocks.0"):
        layers |= {f"{block}.mlp.0": (WIDTH, 4 * WIDTH), f"{block}.mlp.2": (4 * WIDTH, WIDTH)}
        layers[f"{block}.mlp_ln"] = (WIDTH,)
    for attention in ("encoder.blocks.0.attn", "decoder.blocks.0.attn", "decoder.blocks.0.cross_attn"):
        layers |= {f"{attention}.{it}": (WIDTH, WIDTH) for it in ("query", "key", "value", "out")}
        layers[f"{attention}_ln"] = (WIDTH,)
    for name, ne in layers.items():
        yield f"{name}.weight", ne
        if not name.endswith("key"):
            yield f"{name}.bias", (1, WIDTH) if "conv" in name else ne[-1:]


def main(tree, model):
    empty, rng = (tree / "models/for-tests-ggml-tiny.bin").read_bytes(), np.random.default_rng(0)
    sizes = struct.pack("<11i", WORDS, FRAMES, WIDTH, HEADS, 1, TOKENS, WIDTH, HEADS, 1, MELS, 0)
    with model.open("wb") as file:
        file.write(empty[:4] + sizes + empty[4 + len(sizes) :])
        for name, ne in shapes():
            file.write(struct.pack(f"<{3 + len(ne)}i", len(ne), len(name), 0, *ne) + name.encode())
            file.write(rng.uniform(-0.3, 0.3, ne).astype("<f4").tobytes())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
