"""Makes the real models that `make trace` runs, with upstream's own converters. It needs the `whisper` extra.

trace_models.py WHISPER_TREE LLAMA_TREE FOLDER
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download

sys.path.insert(0, str(Path(__file__).parents[1] / "kernels"))
from transcribe import CONVERTER, MODEL, write_mel_filters

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(name):
    return snapshot_download(name, allow_patterns=["*.json", "*.safetensors"])


def main(whisper, llama, folder):
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        weights, made = download(MODEL), Path(scratch, "ggml-model.bin")
        write_mel_filters(weights, Path(scratch, "whisper/assets"))
        subprocess.run([sys.executable, "-B", whisper / CONVERTER, weights, scratch, scratch], check=True)
        made.replace(folder / "whisper-tiny.bin")
        options = "--outtype", "q8_0", "--outfile", made
        subprocess.run(
            [sys.executable, "-B", llama / "convert_hf_to_gguf.py", download(LANGUAGE_MODEL), *options],
            check=True,
        )
        made.replace(folder / "smollm2-q8_0.gguf")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
