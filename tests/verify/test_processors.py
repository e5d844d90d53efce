"""The CPU backend on other processors: under QEMU, and through a declared launcher."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
import tomlkit
from support import edit, run, write_files

from patchkit.core.files import File
from patchkit.difftest.building.context import BuildContext, silent
from patchkit.difftest.target import Target
from patchkit.difftest.targets.cpu import cpu
from patchkit.difftest.targets.processors.choosing import choose_processors
from patchkit.difftest.targets.processors.instructions import refused
from patchkit.difftest.targets.processors.table import PROCESSORS, find_compilers, find_qemu, this_machine
from patchkit.difftest.tools import first_problem
from patchkit.difftest.trees import Pair, Sources, Variant
from patchkit.registry.load import load_registry
from patchkit.tree.fetch import fetch

VEC = "ggml/src/ggml-cpu/vec.cpp"
SILU = "void ggml_vec_silu_f32(const int n, float * y, const float * x) {\n"
SVE_FIX = edit("svmad_f32_m(pg, ax1, ay1, sum1)", "GGML_F32_VEC_FMA(sum1, ax1, ay1)", VEC)
CASES = """
@case
def dot(g):
    a, b = g.random((17, 3)), g.random((17, 1))
    g.expect(g.mul_mat(a, b), b.values @ a.values.T, atol=1e-5)

@case
def silu(g):
    x = g.random(33)
    g.expect(g.silu(x), x.values / (1 + np.exp(-x.values)))

@case(type="f16 bf16 q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq4_xs".split())
def product(g, type):
    w, x = g.random((256, 16), type=type, weight=True), g.random((256, 5))
    g.expect(g.mul_mat(w, x), x.values @ w.values.T, atol=0.25)

@case(allocator=["", "gallocr"])
def chain(g, allocator):
    x, rows = g.random((40, 6)), g.input([5, 0])
    y = g.cast(g.scale(g.get_rows(g.sqr(x), rows), 3.0), "f16")
    g.expect(y, 3 * x.values[[5, 0]] ** 2, atol=2e-3)
    g.run(times=2, allocator=allocator)

@case(preload="nothing.cpp")
def preloaded(g):
    x = g.random(33)
    g.expect(g.silu(x), x.values / (1 + np.exp(-x.values)))

@case
def far_apart(g):
    x = g.random((8, 3))
    g.expect(g.sqr(g.spread(x)), x.values**2)
"""
CROSS_COMPILERS = "aarch64-", "riscv64-", "s390x-"
only_on_x86 = pytest.mark.skipif(not this_machine(), reason="this machine is no x86")


def need(name):
    processor = PROCESSORS[name]
    if problem := first_problem(lambda: find_compilers(processor.family), lambda: find_qemu(processor)):
        pytest.skip(f"{problem.message}: {problem.hint}")
    return "--device", f"emulated:{name}"


@pytest.fixture
def whisper(pinned):
    return pinned("whisper.cpp", mine=CASES)


def in_silu(text):
    return edit(SILU, f"{SILU}    {text}\n", VEC)


def with_broken_qemu(tmp_path):
    folder = write_files(tmp_path / "bin", {"qemu-aarch64": "#!/bin/sh\nexit 1\n"})
    (folder / "qemu-aarch64").chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def without(tmp_path, *prefixes):
    """A PATH that lacks these programs."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for path in Path("/usr/bin").iterdir():
        if not path.name.startswith(prefixes):
            (folder / path.name).symlink_to(path)
    return {"PATH": str(folder)}


def verdicts(done):
    return {it["device"]: it["verdict"] for it in done.json["results"]}


@pytest.mark.slow
def test_a_patch_runs_on_the_processors_whose_code_it_changes(whisper):
    need("sve128")
    whisper.patch("tail", SVE_FIX, cases=["dot"])
    done = whisper("verify", "--json", "--hunks", "--coverage")
    assert verdicts(done) == {f"emulated sve{bits}": "fixed" for bits in (128, 256, 512)}
    assert all(it["emulated"] for it in done.json["results"])
    assert [it["needed"] for it in done.json["hunks"]] == [True]
    assert [it["reach"] for it in done.json["patches"]] == ["lines"]
    assert done.json["patches"][0]["processors"] == ["sve128", "sve256", "sve512"]
    assert "**fixed** in the series, emulated" in whisper("report").out
    elsewhere = whisper("verify", "--json", *need("armv8"))
    assert verdicts(elsewhere) == {"emulated armv8": "kept"}
    assert elsewhere.json["patches"][0]["standing"] == "not reached"


@pytest.mark.slow
def test_code_that_another_processor_cannot_even_preprocess(whisper):
    need("sve128")
    whisper.patch(
        "bad", in_silu('#ifdef __ARM_FEATURE_SVE\n#include "gone.h"\n#endif\n(void) n;'), cases=["silu"]
    )
    assert whisper("verify", "--json", status=1).json["patches"][0]["standing"] == "does not build"


@pytest.mark.slow
def test_a_processor_on_which_a_patch_has_failed_is_run_again(whisper):
    fault = "if ((char) -1 > 0) return;"  # char has no sign on ARM
    whisper.patch("bad", in_silu(fault), cases=["silu"])
    whisper("verify", *need("armv8"), status=1)
    whisper("verify", "--device", "gpu", status=None)  # so only this processor
    assert "**regressed**" in whisper("report").out
    whisper.patch("bad", in_silu(f"{fault} // why"), cases=["silu"])
    assert verdicts(whisper("verify", "--json", status=1))["emulated armv8"] == "regressed"


@only_on_x86
@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("verify", "__builtin_ia32_pause();"),
        ("sweep", 'asm volatile("pause");'),
        ("verify", 'extern int only_on_x86(int) asm("iopl"); if (n < 0) only_on_x86(0);'),
    ],
)
def test_a_shared_line_must_build_for_other_processors(whisper, tmp_path, command, text):
    need("armv8")
    whisper.patch("bad", in_silu(text), cases=["silu"])
    done = run(command, "bad", cwd=whisper.root, env=with_broken_qemu(tmp_path), status=1)
    assert "does not build" in done.err and "for cpu (emulated armv8)" in done.err


@pytest.mark.skipif(this_machine() in ("", "x86-64"), reason="no AVX2")
@pytest.mark.slow
def test_with_no_cross_compiler_a_shared_line_must_build_for_the_oldest_x86(whisper, monkeypatch):
    monkeypatch.setattr(Target, "cannot_build", lambda it, _: it.device.architecture[:3] not in "x86")
    broken = choice_for(whisper, "_mm256_storeu_ps(y, __m256{});").find_broken()
    assert broken.device.architecture == "x86-64"


@pytest.mark.slow
def test_lines_run_on_all_that_compile_them_unless_all_do(whisper):
    need("armv8")

    def chosen(*hunks):
        whisper.patch("p", *hunks)
        plan = whisper("sweep", "p", "--dry-run", "--op", "SILU", "--device", "emulated").out
        return {name for name in PROCESSORS if f"emulated {name})" in plan and name[:3] in ("arm", "sve")}

    generic = "        // reduce sum0..sum3 to sum0\n        GGML_F32_VEC_REDUCE(sumf, sum);\n"
    assert chosen(edit(generic, f"{generic}(void) n;\n", VEC)) == {"armv8", "armv8.2-dotprod", "armv8.6-i8mm"}
    assert chosen(in_silu("\n#ifdef __cplusplus\n(void) n;\n#endif")) == set()


def choice_for(whisper, text, path=VEC, anchor=SILU):
    """With no build, which for each of these processors takes a minute."""
    upstream = fetch(load_registry(whisper.registry).source, silent)[1]
    paths = (it for it in upstream.glob("ggml/**/*") if it.is_file())
    sources = Sources({it.relative_to(upstream).as_posix(): File(it.read_bytes()) for it in paths})
    changed = File((upstream / path).read_text().replace(anchor, f"{anchor}{text}\n").encode())
    pair = Pair(Variant("stock", sources, {}), Variant("patched", sources, {path: changed}))
    return choose_processors(cpu(), BuildContext(), pair)


def chosen(*args):
    return {it.device.architecture for it in choice_for(*args).targets}


@only_on_x86
@pytest.mark.slow
def test_a_choice_at_run_time_counts_as_one_by_the_preprocessor_does(whisper):
    need("armv8")
    assert "armv8.6-i8mm" in chosen(whisper, "if (ggml_cpu_has_matmul_int8()) return;")
    line = "int index = (((j & 15) >> 2) << 2) + ((j >> 8) << 4) + ((j >> 6) & 3);"  # only dotprod runs it
    assert "armv8.2-dotprod" in chosen(whisper, "index ^= 1;", "ggml/src/ggml-cpu/repack.cpp", line)


@pytest.mark.skipif(this_machine() in ("", "x86-64"), reason="no AVX2")
@pytest.mark.slow
def test_lines_for_x86_are_not_judged_by_this_machine_alone(whisper):
    assert "x86-64" in chosen(
        whisper, "(void) y;\n#ifdef __AVX2__\n(void) n;\n#endif"
    )  # which has only the first
    assert this_machine() in chosen(whisper, '#ifdef __AVX2__\nasm("vpermb %ymm0, %ymm0, %ymm0");\n#endif')
    fused = "#ifdef __SSE4_2__\n_mm_storeu_ps(y, _mm_fmadd_ps(__m128{}, __m128{}, __m128{}));\n#endif"
    assert choice_for(whisper, fused).find_broken().device.architecture == "sse42"


@only_on_x86
@pytest.mark.slow
@pytest.mark.parametrize("macro", ["__ARM_FEATURE_SVE", "__ANDROID__"])
def test_a_fix_does_not_vouch_for_lines_that_no_processor_ran(whisper, tmp_path, macro):
    need("sve128")
    whisper.patch("first", in_silu("if (n) return; // breaks"), cases=["silu"])
    mended = edit("if (n) return; // breaks", f"(void) n;\n#ifdef {macro}\nreturn;\n#endif", VEC)
    whisper.patch("p", mended, cases=["silu"], requires=["first"])
    verify = partial(run, "verify", "--each", "p", "--json", cwd=whisper.root, env=with_broken_qemu(tmp_path))
    done = verify(status=3)
    assert "fixed" in verdicts(done).values() and f"no processor here runs {VEC}:" in done.err
    assert verify("--allow-unreached").json["patches"][0]["standing"] == "partly run"
    assert verify("--device", "gpu").json["patches"][0]["standing"] == "fixed"  # on what was asked for
    assert {it["patch"]: it["standing"] for it in whisper("report", "--json").json["patches"]}[
        "p"
    ] == "partly run"


BREAKS, MENDS = in_silu("if (n) return; // breaks"), edit("if (n) return; // breaks", "(void) n;", VEC)
END = "    for (; i < n; ++i) {\n        y[i] = ggml_silu_f32(x[i]);\n    }\n"


# For one source, so that no other is compiled anew.
DEFINES_MINE = f"""\
function(mine)
    set_source_files_properties(tree/{VEC} TARGET_DIRECTORY ggml-cpu PROPERTIES COMPILE_DEFINITIONS MINE)
endfunction()
cmake_language(DEFER CALL mine)
"""


def with_a_fix(whisper, *hunks, **keys):
    whisper.patch("first", BREAKS, cases=["silu"])
    whisper.patch("p", MENDS, *hunks, cases=["silu"], requires=["first"], **keys)


@only_on_x86
@pytest.mark.slow
def test_a_fix_does_not_vouch_for_a_condition_that_no_processor_sees(whisper):
    with_a_fix(whisper, edit(END, f"#ifndef __APPLE__\n{END}#endif\n", VEC))
    done = whisper("verify", "--each", "p", "--json", status=3)
    assert "fixed" in verdicts(done).values() and f"no processor here runs {VEC}:" in done.err


@only_on_x86
@pytest.mark.slow
@pytest.mark.parametrize(
    "condition", ["defined(__SSE2__) || defined(__APPLE__)", "!defined(__x86_64__) || defined(__SSE2__)"]
)
def test_this_machine_does_not_vouch_for_what_a_condition_does_elsewhere(whisper, tmp_path, condition):
    whisper.patch("first", in_silu("\n#if 0\n(void) n;\n#else\nif (n) return;\n#endif"))
    whisper.patch(
        "p", edit("#if 0\n(void)", f"#if {condition}\n(void)", VEC), cases=["silu"], requires=["first"]
    )
    env = without(tmp_path, *CROSS_COMPILERS)
    done = run("verify", "--each", "p", "--json", cwd=whisper.root, env=env, status=3)
    assert "fixed" in verdicts(done).values() and f"no processor here runs {VEC}:" in done.err


# Only ARM's line is wrong once the macro is changed, and only ARM's macro once the line is.
OWN_USE = "#define SKIP 0\n#ifdef __ARM_FEATURE_SVE\nif (SKIP) return;\n#endif", "SKIP 0", "SKIP 1"
OWN_MACRO = (
    "#ifdef __ARM_FEATURE_SVE\n#define SKIP 1\n#else\n#define SKIP 0\n#endif\nif (0) return;",
    "if (0)",
    "if (SKIP)",
)


@only_on_x86
@pytest.mark.slow
@pytest.mark.parametrize(("text", "old", "new"), [OWN_USE, OWN_MACRO], ids=["is used", "uses"])
def test_a_shared_line_runs_where_it_means_something_else(whisper, tmp_path, text, old, new):
    need("sve128")
    whisper.patch("first", in_silu(f"\n{text}"))
    whisper.patch("p", edit(old, new, VEC), cases=["silu"], requires=["first"])
    verify = partial(run, "verify", "--each", "p", "--json", "--no-record", cwd=whisper.root)
    found = verdicts(verify(status=1))
    ran = {it for it in found if it.startswith("emulated") and found[it] != "not run"}
    assert ran == {f"emulated sve{it}" for it in (128, 256, 512)}
    assert found["emulated sve128"] == "regressed"
    done = verify(env=without(tmp_path, *CROSS_COMPILERS))
    assert verdicts(done)["emulated armv8"] == "not run" and "g++-aarch64-linux-gnu" in done.err


@only_on_x86
@pytest.mark.slow
def test_a_macro_that_only_this_machine_redefines_means_something_else_on_others(whisper, tmp_path):
    need("armv8")
    lines = "#define SKIP 1\n#ifdef __x86_64__\n#undef SKIP\n#define SKIP 0\n#endif\nif (0) return;"
    whisper.patch("first", in_silu(f"\n{lines}"))
    whisper.patch("p", edit("if (0)", "if (SKIP)", VEC), requires=["first"])
    plan = whisper("sweep", "p", "--dry-run", "--op", "SILU").out
    assert [it for it in PROCESSORS if f"emulated {it})" in plan] == ["armv8"]
    env = without(tmp_path, *CROSS_COMPILERS)
    assert "g++-aarch64-linux-gnu" in run("sweep", "p", "--dry-run", cwd=whisper.root, env=env).err


@only_on_x86
@pytest.mark.slow
@pytest.mark.long
def test_assembly_runs_on_the_processor_that_builds_it(whisper):
    need("armv8")
    sources = {"one": "ggml-cpu/arch/arm/one.S", "two": "ggml-cpu/arch/arm/two.s"}
    start, lists = 'message(STATUS "ARM detected")\n', "ggml/src/ggml-cpu/CMakeLists.txt"
    added = f"list(APPEND GGML_CPU_SOURCES {' '.join(sources.values())})"
    listed = f'if (GGML_CPU_ARM_ARCH STREQUAL "armv8-a")\n{added}\nendif()\n'
    declared = 'extern int one() asm("one"), two() asm("two");'
    call = in_silu(f"\n#ifdef __aarch64__\n{declared}\nif (one() || two()) return;\n#endif")
    new = [{"file": f"ggml/src/{path}", "content": name} for name, path in sources.items()]
    whisper.patch("first", *new, edit(start, start + listed, lists), call)
    for name, path in sources.items():
        write_files(whisper.registry, {name: f".globl {name}\n{name}:\n mov w0, #0\n ret\n"})
        whisper.patch(name, edit("#0", "#1", f"ggml/src/{path}"), cases=["silu"], requires=["first"])
    done = whisper("verify", "--each", *sources, "--json", status=1)
    assert [(it["standing"], it["processors"]) for it in done.json["patches"]] == [
        ("regressed", ["armv8"])
    ] * 2


@only_on_x86
@pytest.mark.slow
def test_a_fix_does_not_vouch_for_assembly_that_no_processor_ran(whisper):
    write_files(whisper.registry, {"new": "ret\n"})
    with_a_fix(whisper, {"file": "ggml/src/ggml-cpu/new.S", "content": "new"})
    done = whisper("verify", "--each", "p", "--json", status=3)
    assert "fixed" in verdicts(done).values() and "here runs ggml/src/ggml-cpu/new.S:1" in done.err


@only_on_x86
@pytest.mark.slow
def test_a_bump_does_not_vouch_for_lines_that_no_processor_ran(whisper):
    whisper.patch("p", in_silu("(void) n;\n#ifdef __ANDROID__\nreturn;\n#endif"), cases=["silu"])
    pin = (whisper.registry / "upstream.toml").read_text()
    upstream = fetch(load_registry(whisper.registry).source, silent)[1]
    bump = partial(whisper, "bump", "--to", upstream, "--subdir", ".", "--accept", "p", "--verify")
    assert f"no processor here runs {VEC}:" in bump(status=3).err
    assert (whisper.registry / "upstream.toml").read_text() == pin
    assert f"no processor here runs {VEC}:" in bump("--allow-unreached").err
    assert (whisper.registry / "upstream.toml").read_text() != pin


@only_on_x86
@pytest.mark.slow
def test_a_sweep_does_not_vouch_for_a_condition_that_no_processor_sees(whisper):
    whisper.patch("p", in_silu('asm("");'), edit(END, f"#ifndef __APPLE__\n{END}#endif\n", VEC))
    done = whisper("sweep", "p", "--op", "SILU", "--graphs", "5", status=3)
    assert f"{VEC}:" in done.err and "on a processor that was not swept" in done.err
    whisper("sweep", "--backend", "cpu", "--op", "ARANGE", "--graphs", "1")  # which judges no patch


@only_on_x86
@pytest.mark.slow
def test_a_processor_on_which_no_case_ran_vouches_for_nothing(whisper):
    need("sve128")
    (next(whisper.root.rglob("mine.py")).parent / "nothing.cpp").write_text("")
    sve = edit(END, f"#ifdef __ARM_FEATURE_SVE\n(void) n;\n#endif\n{END}", VEC)
    whisper.patch("p", edit(SILU, f"{SILU}(void) y;\n", VEC), sve, cases=["preloaded"])
    done = whisper("verify", "--json", status=3)
    assert verdicts(done)["emulated sve128"] == "not run" and "no processor here runs" in done.err


@only_on_x86
@pytest.mark.slow
def test_a_patch_that_could_run_nowhere_does_not_pass_beside_another(whisper, tmp_path):
    whisper.patch("other", in_silu("(void) n;"), cases=["silu"])
    whisper.patch("tail", SVE_FIX, cases=["dot"])
    verify = partial(run, "verify", "--json", cwd=whisper.root, env=without(tmp_path, *CROSS_COMPILERS))
    done = verify(status=3)
    assert "tail is not run: no processor here runs" in done.err and "g++-aarch64-linux-gnu" in done.err
    assert "on this machine; no other processor was tried" in done.json["patches"][0]["reason"]
    assert [it["standing"] for it in verify("--allow-unreached").json["patches"]][1] == "not run"


@only_on_x86
@pytest.mark.slow
@pytest.mark.parametrize(("macro", "status"), [("MINE", 0), ("NOBODYS", 3)])
def test_another_backend_vouches_only_for_what_it_compiles(whisper, macro, status):
    config = tomlkit.parse((whisper.registry / "upstream.toml").read_text())
    other = {"folder": "ggml/src/ggml-cpu", "device": "CPU"}
    (whisper.registry / "mine.cmake").write_text(DEFINES_MINE)
    other["cmake"] = {"GGML_CPU": "ON", "CMAKE_PROJECT_verify_INCLUDE": str(whisper.registry / "mine.cmake")}
    whisper.configure(tomlkit.dumps({"source": config["source"], "backend": {"mine": other}}))
    with_a_fix(whisper, edit(END, f"#ifdef {macro}\n(void) n;\n#endif\n{END}", VEC))
    whisper("verify", "--each", "p", status=status)


@only_on_x86
@pytest.mark.slow
@pytest.mark.parametrize(("macro", "status"), [("MINE", 0), ("__ARM_NEON", 3)])
def test_a_command_vouches_only_for_what_it_compiles(whisper, macro, status):
    test = f"c++ -E -DMINE -Iggml/include -Iggml/src -Iggml/src/ggml-cpu {VEC} > all && grep -q mended all"
    lines = f"int mended;\n#ifdef {macro}\n(void) n;\n#endif"
    whisper.patch("p", in_silu(f"\n{lines}"), test=test)
    done = whisper("verify", "--json", status=status)
    assert done.json["patches"][0]["standing"] == ("partly run" if status else "fixed")


@only_on_x86
@pytest.mark.slow
def test_a_header_that_only_some_processors_include_chooses_them(whisper):
    need("sve128")
    header = {"file": "ggml/src/ggml-cpu/mine.h", "content": "mine.h"}
    write_files(whisper.registry, {"mine.h": "// for SVE\n"})
    whisper.patch("first", header, in_silu('\n#ifdef __ARM_FEATURE_SVE\n#include "mine.h"\n#endif'))
    whisper.patch("p", edit("// for SVE", "(void) n;", header["file"]), requires=["first"])
    plan = whisper("sweep", "p", "--dry-run", "--op", "SILU").out
    assert "emulated sve128)" in plan and "armv8" not in plan


@pytest.mark.slow
def test_no_runner_outlives_a_verification_that_is_killed(whisper, tmp_path):
    started = tmp_path / "started"
    whisper.patch("loop", in_silu(f'fclose(fopen("{started}", "w")); while (n) asm("");'), cases=["silu"])
    command = [sys.executable, "-m", "patchkit", "verify", *need("armv8")]
    with psutil.Popen(command, cwd=whisper.root, stderr=subprocess.DEVNULL) as parent:
        while not started.exists() and parent.poll() is None:
            time.sleep(0.1)
        runners = [it for it in parent.children(recursive=True) if it.name().startswith("qemu")]
        parent.kill()
    deadline = time.monotonic() + 20
    while (alive := [*filter(is_running, runners)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    for it in alive:
        it.kill()
    assert runners and not alive


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@only_on_x86
@pytest.mark.slow
@pytest.mark.parametrize(
    ("instruction", "lacking"),
    [
        ("paddd 8(%rip), %xmm0", 0),
        ("popcnt %eax, %eax", 1),
        ("vpaddd %ymm0, %ymm0, %ymm0", 1),
        ("vprolvd %ymm0, %ymm0, %ymm0", 2),
        ("vpaddd %ymm16, %ymm0, %ymm0", 2),
        ("vpdpbusd 8(%rip), %zmm0, %zmm0", 3),
    ],
)
def test_an_x86_that_runs_without_qemu_has_only_its_own_instructions(tmp_path, instruction, lacking):
    subprocess.run(["as", "-o", "made.o"], input=f"{instruction}\n", text=True, cwd=tmp_path, check=True)
    names = ["x86-64", "x86-64-v3", "x86-64-v4"]
    assert [it for it in names if refused(PROCESSORS[it], tmp_path / "made.o")] == names[:lacking]


@pytest.mark.slow
def test_sve2_does_not_pass_for_sve(whisper):
    whisper.patch(
        "bad", in_silu('asm(".arch_extension sve2\\n eor3 z9.d, z9.d, z8.d, z8.d");'), cases=["silu"]
    )
    done = whisper("verify", *need("sve256"), status=None)
    is_refused = PROCESSORS["sve256"].cpu in find_qemu(PROCESSORS["sve256"])
    assert done.status == (1 if is_refused else 3)
    assert ("only newer processors have" if is_refused else "eor3") in done.err


@pytest.mark.skipif(this_machine() != "x86-64-v4", reason="no AVX-512")
def test_avx512_does_not_pass_for_avx2(tmp_path):
    if not (qemu := find_qemu(PROCESSORS["x86-64-v3"])):
        pytest.skip("no QEMU with AVX2")
    for name, status in (("vpaddd", 0), ("vprolvd", -signal.SIGILL)):
        source = f'int main() {{ __asm__("{name} %ymm0, %ymm0, %ymm0"); }}'
        subprocess.run(["cc", "-xc", "-", "-o", name], input=source, text=True, cwd=tmp_path, check=True)
        assert subprocess.run([*qemu, name], cwd=tmp_path).returncode == status


@pytest.mark.slow
def test_flags_for_one_processor_choose_it(whisper):
    need("armv8")
    start, lists = 'message(STATUS "ARM detected")\n', "ggml/src/ggml-cpu/CMakeLists.txt"
    flag = 'if (GGML_CPU_ARM_ARCH STREQUAL "armv8-a")\nlist(APPEND ARCH_FLAGS -DMINE)\nendif()\n'
    whisper.patch("flags", edit(start, start + flag, lists), cases=["silu"])
    plan = whisper("sweep", "flags", "--dry-run", "--op", "SILU").out
    assert "emulated armv8)" in plan and "sve" not in plan


@only_on_x86
@pytest.mark.slow
@pytest.mark.parametrize(("macro", "is_named"), [("__ARM_NEON", True), ("__AVX512F__", False)])
def test_a_missing_compiler_is_named_for_a_line_that_others_compile_too(whisper, tmp_path, macro, is_named):
    whisper.patch("p", in_silu(f"\n#if defined(__AVX2__) || defined({macro})\n(void) n;\n#endif"))
    env = without(tmp_path, *CROSS_COMPILERS)
    done = run("sweep", "p", "--dry-run", "--op", "SILU", cwd=whisper.root, env=env)
    assert ("g++-aarch64-linux-gnu" in done.err) is is_named


@pytest.mark.slow
def test_a_missing_compiler_is_named_and_nothing_passes_for_it(whisper, tmp_path):
    whisper.patch("tail", SVE_FIX, cases=["dot"])
    done = run("verify", "--json", cwd=whisper.root, env=without(tmp_path, *CROSS_COMPILERS), status=3)
    assert set(verdicts(done).values()) == {"not run"}
    assert "g++-aarch64-linux-gnu, or conda-forge's gxx_linux-aarch64" in done.err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sve256", "armv8", "s390x"])
def test_graphs_and_their_values_travel_whole(whisper, name):
    cases = [word for case in ("product", "chain", "far_apart") for word in ("--case", case)]
    done = whisper("verify", "--json", "--backend", "cpu", *need(name), *cases)
    assert verdicts(done) == {f"emulated {name}": "kept"} and len(done.json["results"]) == 16
    assert {it["verdict"] for it in done.json["results"]} == {"kept"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "status", "outcome", "detail"),
    [
        ('asm volatile(".inst 0x4e809400");', 1, "crash", "only newer processors have"),  # sdot
        ('asm volatile(".inst 0");', 3, "not run", "an instruction that QEMU lacks"),
        (
            'fputs("qemu-aarch64: t.c:1: f: Assertion `p` failed.\\n", stderr); abort();',
            3,
            "not run",
            "QEMU itself",
        ),
        ("y[n] = 1;", 1, "wrong", "it wrote outside its tensors"),
        ("exit(0);", 1, "crash", "it called exit()"),
        ('GGML_ABORT("planted");', 1, "crash", "planted"),
    ],
)
def test_how_the_code_ends(whisper, text, status, outcome, detail):
    whisper.patch("bad", in_silu(text), cases=["silu"])
    [result] = whisper("verify", "--json", *need("armv8"), status=status).json["results"]
    assert result["patched"] == outcome and detail in result["patched_detail"]


@pytest.mark.slow
def test_the_death_of_qemu_is_no_outcome(whisper):
    whisper.patch("bad", in_silu('system("kill -9 $PPID");'), cases=["silu"])
    assert "got no answer" in whisper("verify", *need("armv8"), status=3).err


@pytest.mark.slow
def test_repacked_kernels_run(whisper):
    call = "                forward_mul_mat(params, op);\n"
    whisper.patch("nothing", edit(call, "", "ggml/src/ggml-cpu/repack.cpp"), cases=["product[type=q4_0]"])
    assert [*verdicts(whisper("verify", "--json", *need("sve256"), status=1)).values()] == ["regressed"]


@pytest.mark.slow
def test_a_sweep_finds_a_wrong_scale_in_a_repacked_product(whisper):
    line = "const int32x4_t block_scale2 = vcombine_s32(vdup_n_s32(s2), vdup_n_s32(s3));"
    whisper.patch("p", edit(line, line.replace("(s2)", "(s3)"), "ggml/src/ggml-cpu/arch/arm/repack.cpp"))
    done = whisper("sweep", "p", "--json", "--op", "MUL_MAT", "--graphs", "1", *need("sve256"), status=1)
    assert (done.json["verdict"], done.json["processors"]) == ("regressed", ["sve256"])


# As ssh does, it hands its words to a shell. That one sees only its own folder's programs.
SSH = """\
#!/bin/sh
case $1 in
{folder}/*) exec {qemu} "$@";;
/*) exit 127;;
*) exec sh -c "$*";;
esac
"""
TOOLCHAIN = """\
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER {})
set(CMAKE_CXX_COMPILER {})
set(CMAKE_EXE_LINKER_FLAGS_INIT -static)
set(CMAKE_FIND_LIBRARY_SUFFIXES .a)
"""


@pytest.mark.slow
def test_a_declared_launcher_reaches_another_machine(whisper, tmp_path):
    need("sve256")
    processor, there = PROCESSORS["sve256"], tmp_path / "there"
    there.mkdir()
    compilers = (words[0] for words in find_compilers(processor.family))
    files = {"ssh": SSH.format(folder=there, qemu=" ".join(find_qemu(processor)))}
    write_files(whisper.registry, {**files, "board.cmake": TOOLCHAIN.format(*compilers)})
    (whisper.registry / "ssh").chmod(0o755)
    config = tomlkit.parse((whisper.registry / "upstream.toml").read_text())
    board = {"folder": "ggml/src/ggml-cpu", "device": "CPU", "toolchain": "board.cmake"}
    board["cmake"] = {"GGML_CPU": "ON", "GGML_NATIVE": "OFF", "GGML_OPENMP": "OFF", **processor.options}
    board |= {"launcher": [str(whisper.registry / "ssh")], "upload_to": str(there)}
    whisper.configure(tomlkit.dumps({"source": config["source"], "backend": {"board": board}}))
    whisper.patch("tail", SVE_FIX, cases=["dot"])
    done = whisper("verify", "--json", "--backend", "board")
    assert [(it["verdict"], it["emulated"]) for it in done.json["results"]] == [("fixed", False)]
    assert done.json["patches"][0]["reach"] == "outcome"
    shutil.rmtree(there)
    assert "dd of=" in whisper("verify", "--backend", "board", status=3).err
