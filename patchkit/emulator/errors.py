"""How the emulator says no."""


class Unsupported(Exception):
    """Its message names what the emulator lacks, such as "the instruction tex.1d.v4.f32.s32"."""


class CompilerFailed(Exception):
    """The C++ compiler refused the emulator's own code. The message is the compiler's."""
