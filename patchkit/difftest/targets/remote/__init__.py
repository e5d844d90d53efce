"""ggml's backends in a program of their own, which runs under QEMU or on another machine."""
