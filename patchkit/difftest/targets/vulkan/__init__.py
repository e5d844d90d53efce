"""ggml's Vulkan backend, on a GPU or on a software driver."""
