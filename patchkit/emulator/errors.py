"""How the emulator says no."""


class Unsupported(Exception):
    """Its message names what the emulator lacks, such as "the instruction tex.1d.v4.f32.s32"."""


class UnknownInstruction(Unsupported):
    def __init__(self, opcode: str) -> None:
        super().__init__(f"the instruction {opcode}")


class CompilerFailed(Exception):
    """A compiler refused its input. The message is the compiler's."""


class NoToolkit(Exception):
    """The machine has no CUDA toolkit that will do."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint  # empty where installing one would help
