"""ggml's CUDA backend, and what any code for an NVIDIA GPU needs: a toolkit, a device, a sanitizer."""
