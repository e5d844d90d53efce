"""A whole program: whisper.cpp, built from the tree, transcribes its own sample with openai/whisper-tiny."""

import hashlib
import importlib.util
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import locket
import numpy as np

from patchkit.tree.cache import cache_folder
from patchkit.verify import case

MODEL = "openai/whisper-tiny"
SAMPLE, CONVERTER = "samples/jfk.wav", "models/convert-h5-to-ggml.py"
WORDS = (
    "and so my fellow americans ask not what your country can do for you ask what you can do for your country"
)


@case(program="whisper-cli", files=[SAMPLE, CONVERTER], backends="cpu", timeout=900)
def transcribe(g):
    text = g.execute("--model", converted_model(g), "--file", g.file(SAMPLE), "--no-timestamps")
    heard = " ".join(re.findall(r"[a-z]+", text.lower()))
    g.check(heard == WORDS, f"it heard {heard!r}")


def converted_model(g):
    """Made once for each version of the tree's own converter."""
    converter = g.file(CONVERTER)
    model = Path(cache_folder("models", MODEL, f"{hashlib.sha256(converter.read_bytes()).hexdigest()}.bin"))
    model.parent.mkdir(parents=True, exist_ok=True)
    with locket.lock_file(f"{model}.lock"), tempfile.TemporaryDirectory(dir=model.parent) as scratch:
        if not model.exists():
            weights = download(g)
            write_mel_filters(weights, Path(scratch, "whisper/assets"))
            subprocess.run([sys.executable, converter, weights, scratch, scratch], check=True)
            Path(scratch, "ggml-model.bin").replace(model)
    return model


def download(g):
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        g.skip("converting the model needs the `whisper` extra: pip install '.[whisper]'")
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])
    except OSError as error:
        g.skip(f"could not download {MODEL}: {error}")


def write_mel_filters(weights, folder):
    """The converter looks for them in a checkout of openai/whisper. They follow from the model's settings."""
    from transformers import WhisperFeatureExtractor

    filters = WhisperFeatureExtractor.from_pretrained(weights).mel_filters.T.astype(np.float32)
    folder.mkdir(parents=True)
    np.savez(folder / "mel_filters.npz", **{f"mel_{len(filters)}": filters})
