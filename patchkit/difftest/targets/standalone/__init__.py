"""Kernels that are source files, compiled at run time with no ggml around them: CUDA and WGSL."""
