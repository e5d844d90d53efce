"""Importing this imports NumPy, with threads that sleep as soon as they are idle.

Otherwise each thread of its OpenBLAS starts by spinning for a tenth of a second, on a core that we need.
"""

import os
from importlib import import_module

_TIMEOUT = "OPENBLAS_THREAD_TIMEOUT"  # the base 2 logarithm of a number of cycles

if _TIMEOUT not in os.environ:
    os.environ[_TIMEOUT] = "16"
    try:
        import_module("numpy")
    finally:
        del os.environ[_TIMEOUT]  # the code under test may use an OpenBLAS of its own
