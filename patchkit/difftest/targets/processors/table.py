"""The processors that `--device emulated:NAME` knows, and the tools that each needs."""

from __future__ import annotations

import platform
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from patchkit.core.errors import CannotRun
from patchkit.difftest.tools import BuildFailed, c_compiler, run


@dataclass(frozen=True)
class Family:
    name: str  # as `uname -m` and QEMU have it
    debian: str  # packages with its compilers
    conda: str = ""
    newest: str = "max"  # QEMU's -cpu with every instruction that it knows
    flags: str = ""  # for every file
    probe: str = ""  # C that a compiler must accept, if it is to build the vector code


@dataclass(frozen=True)
class Processor:
    name: str
    family: Family
    options: Mapping[str, str]  # for ggml's CMake files
    cpu: str  # for QEMU's -cpu. Empty if QEMU does not have it
    since: tuple[int, int] = (0, 0)  # the first version of QEMU that has it
    stand_in: str = ""  # for an older version's -cpu
    assembler: str = ""  # the flag that limits it to this processor's instructions, where a run may not

    def __hash__(self) -> int:
        return hash(self.name)


_X86 = Family("x86_64", "g++-x86-64-linux-gnu", "gxx_linux-64")
_ARM = Family("aarch64", "g++-aarch64-linux-gnu", "gxx_linux-aarch64")
_RISCV = Family(
    "riscv64",
    "g++-riscv64-linux-gnu and clang-19",
    newest="rv64,v=true,vext_spec=v1.0,Zfh=true",
    flags="-march=rv64gcv",
    probe="#include <riscv_vector.h>\nint f(void) { return __riscv_vsetvl_e32m1(1); }",
)
_S390 = Family("s390x", "g++-s390x-linux-gnu", "gxx_linux-s390x", flags="-march=z15")


def _x86(name: str, cpu: str, extensions: str, *features: str) -> Processor:
    known = "SSE42", "AVX", "AVX2", "BMI2", "FMA", "F16C", "AVX512", *features
    options = {f"GGML_{it}": "ON" if it in features else "OFF" for it in known}
    return Processor(name, _X86, options, cpu, assembler=f"-Wa,-march=generic64+ibt{extensions}")


def _arm(name: str, architecture: str, cpu: str) -> Processor:
    return Processor(name, _ARM, {"GGML_CPU_ARM_ARCH": architecture}, cpu)


def _sve(bits: int) -> Processor:
    cpu = f"max,sme=off,pauth=off,sve-default-vector-length={bits // 8}"
    return _arm(f"sve{bits}", f"{_I8MM}+sve", cpu)


_V3, _I8MM = ("SSE42", "AVX", "AVX2", "BMI2", "FMA", "F16C"), "armv8.6-a+dotprod+fp16+i8mm"
_AVX2 = "+avx2+bmi+bmi2+fma+f16c+lzcnt+movbe+popcnt+cx16"
PROCESSORS = {
    it.name: it
    for it in (
        _x86("x86-64", "qemu64", ""),
        replace(_x86("x86-64-v3", "Haswell-v4,check=off", _AVX2, *_V3), since=(7, 2)),
        _x86("x86-64-v4", "", f"{_AVX2}+avx512cd+avx512vl+avx512dq+avx512bw", *_V3, "AVX512"),
        _arm("armv8", "armv8-a", "cortex-a72"),
        _arm("armv8.2-dotprod", "armv8.2-a+dotprod+fp16", "cortex-a76"),
        _arm("armv8.6-i8mm", _I8MM, "max,sve=off,sme=off,pauth=off"),
        _sve(128),
        replace(
            _sve(256),
            cpu="neoverse-v1,pauth=off",
            since=(8, 1),
            stand_in=_sve(256).cpu,
            assembler=f"-march={_I8MM}+sve",
        ),  # no SVE2
        _sve(512),
        *(
            Processor(f"rvv{bits}", _RISCV, {"GGML_RV_ZVFH": "OFF"}, f"{_RISCV.newest},vlen={bits}")
            for bits in (128, 256)
        ),
        Processor("s390x", _S390, {"GGML_VXE": "ON"}, "max"),
    )
}
# ggml's own variants between those. Each may compile a line with fewer instructions than any row does.
ONLY_BUILT = (
    _x86("sse42", "Nehalem", "", "SSE42"),
    _x86("sandybridge", "SandyBridge", "", "SSE42", "AVX"),
    _x86("ivybridge", "IvyBridge", "", "SSE42", "AVX", "F16C"),
    _x86("cascadelake", "", "", *_V3, "AVX512", "AVX512_VNNI"),
    _x86("alderlake", "", "", *_V3, "AVX_VNNI"),
    _arm("armv8.2+dotprod", "armv8.2-a+dotprod", "max"),
    _arm("armv8.2+sve", "armv8.2-a+dotprod+fp16+sve", "max"),
)


@cache
def find_compilers(family: Family) -> tuple[list[str], list[str]]:
    """For C and C++. Raises CannotRun."""
    for c, cxx, *flags in _candidates(family) if sys.platform == "linux" else ():
        if (c_path := shutil.which(c)) and (cxx_path := shutil.which(cxx)):
            with suppress(BuildFailed):
                command = [cxx_path, *flags, *family.flags.split(), "-xc++", "-fsyntax-only", "-"]
                run(command, f"try {cxx}", stdin=f"#include <cstdio>\n{family.probe}")
                # Clang's own assembler refuses some of the inline assembly in ggml's C files.
                return [c_path, *flags, *["-fno-integrated-as"] * c.startswith("clang")], [cxx_path, *flags]
    raise CannotRun(f"no compiler for {family.name} was found", hint=_hint(family.debian, family.conda))


def _candidates(family: Family) -> Iterator[tuple[str, ...]]:
    for prefix in (f"{family.name}-linux-gnu-", f"{family.name}-conda-linux-gnu-"):
        yield f"{prefix}gcc", f"{prefix}g++"
    if platform.machine() == family.name:
        yield "gcc", "g++"
    for suffix in ("", *(f"-{version}" for version in range(30, 16, -1))) if family.probe else ():
        yield f"clang{suffix}", f"clang++{suffix}", f"--target={family.name}-linux-gnu"


@cache
def find_qemu(processor: Processor) -> list[str]:
    """The start of a command. Empty where this machine's own processor will do. Raises CannotRun."""
    family = processor.family
    names = f"qemu-{family.name}", f"qemu-{family.name}-static", f"qemu-execve-{family.name}"
    qemu = next(filter(None, map(shutil.which, names)), None)
    # Only QEMU refuses the instructions that this machine has and the named one lacks.
    if qemu and processor.name != this_machine():
        cpu = processor.cpu if _version(qemu) >= processor.since else processor.stand_in
        if cpu:
            return [qemu, "-cpu", cpu]
    if _runs_here(processor):
        return []
    if not processor.cpu:
        raise CannotRun(f"{processor.name} runs only on a machine that has its instructions")
    conda = family.conda and f"qemu-execve-{family.name}"
    raise CannotRun(f"qemu-{family.name} was not found", hint=_hint("qemu-user", conda))


@cache
def _version(qemu: str) -> tuple[int, ...]:
    try:
        text = run([qemu, "--version"], f"run {qemu}")
    except BuildFailed as failure:
        raise CannotRun(str(failure), detail=failure.output) from None
    return tuple(map(int, re.findall(r"\d+", text.partition("version")[2])[:2]))


@cache
def this_machine() -> str:
    """The newest of these processors that it runs by itself, if any."""
    return next((it.name for it in reversed(PROCESSORS.values()) if _runs_here(it)), "")


def _runs_here(processor: Processor) -> bool:
    is_x86 = processor.family is _X86 and platform.machine() == _X86.name
    with suppress(BuildFailed):  # an old compiler does not know the names
        return is_x86 and _macros(processor.name) <= _macros("native")
    return False


@cache
def _macros(architecture: str) -> set[str]:
    text = run([*c_compiler(), f"-march={architecture}", "-dM", "-E", "-xc", "-"], "ask the compiler")
    return set(re.findall(r"#define (__[A-Z0-9_]+__) ", text))


def _hint(debian: str, conda: str) -> str:
    return f"install Debian's {debian}" + (f", or conda-forge's {conda}" if conda else "")
