"""An NVIDIA GPU, emulated: PTX and the CUDA runtime, on a CPU. It imports nothing else of patchkit."""
