"""The parts of the vulkan backend that need no build of ggml."""

import random
from dataclasses import replace

import pytest
from support import write_files

from patchkit.core.errors import CannotRun
from patchkit.core.files import File
from patchkit.difftest.building.cmake_targets import Unit
from patchkit.difftest.runs import CaseRun, RunOutcome
from patchkit.difftest.targets.vulkan import device, lazy, sdk, validation
from patchkit.difftest.targets.vulkan.sampling import SAMPLE_SIZE, changed_blocks, readers_of_blocks, sample
from patchkit.difftest.trees import Sources, Variant

DEVICES = [["lavapipe", 4, True], ["integrated", 1, True], ["ancient", 2, False], ["discrete", 2, True]]


@pytest.mark.parametrize(
    ("visible", "chosen"),
    [(None, "discrete"), ("1,3", "integrated"), ("0 3", "discrete"), ("0", ""), ("", "")],
)
def test_a_software_device_never_passes_for_a_gpu(monkeypatch, visible, chosen):
    monkeypatch.setattr(device, "_ask", lambda: {"devices": DEVICES})
    monkeypatch.delenv(device.VISIBLE, raising=False)
    if visible is not None:
        monkeypatch.setenv(device.VISIBLE, visible)
    assert device.find_software_device().number == 0
    if chosen:
        assert DEVICES[device.find_gpu().number][0] == chosen
    else:
        with pytest.raises(CannotRun, match="names no GPU"):
            device.find_gpu()


@pytest.mark.parametrize(
    ("find", "package"),
    [
        (sdk.find_glslc, "shaderc"),
        (sdk.find_headers, "libvulkan-headers"),
        (sdk.find_spirv_headers, "spirv-headers"),
        (sdk.find_loader, "libvulkan1"),
        (device.find_software_device, "mesa-vulkan-drivers"),
    ],
)
def test_what_is_missing_has_a_hint_that_names_its_package(monkeypatch, tmp_path, find, package):
    old = {"include/vulkan/vulkan.hpp": "", "include/vulkan/vulkan_core.h": "#define VK_HEADER_VERSION 239"}
    monkeypatch.setattr(sdk, "prefixes", lambda: [write_files(tmp_path, old)])
    monkeypatch.setattr(device, "_ask", lambda: {"devices": DEVICES[1:]})
    monkeypatch.setenv("CXX", "/usr/bin/true")  # a compiler that knows of no header or library
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(CannotRun) as raised:
        find()
    assert package in raised.value.problems[0].hint


def test_the_loaders_call_moves_no_line():
    head = b"static void ggml_vk_create_pipeline_func(size_t spv_size,\r\n const void * spv_data)"
    text = head + b";\r\n" + head + b"\r\n{\r\n    use(spv_data);\r\n}\r\n"
    path, others = "ggml/src/ggml-vulkan/b.cpp", ("ggml/include/ggml.h", "ggml/src/ggml-vulkan/a.cpp")
    variant = Variant("stock", Sources({**dict.fromkeys(others, File(b"")), path: File(text)}), {})
    lines = lazy.with_loader_call(variant).tree[path].data.splitlines()
    assert [new == old for new, old in zip(lines, text.splitlines(), strict=True)].count(False) == 1
    assert lines[4].startswith(b"{") and b"patchkit_load_shader(spv_size, spv_data);" in lines[4]
    with pytest.raises(CannotRun, match="has no ggml_vk_create_pipeline_func"):
        lazy.with_loader_call(replace(variant, changes={path: None}))


def test_a_sample_has_every_definition_if_it_can():
    units = {
        f"{kind}_{size}": Unit("a.comp", ("glslc", f"-DKIND={kind}", f"-DSIZE={size}"))
        for kind in range(SAMPLE_SIZE)
        for size in range(5)
    }
    chosen = sample(units)
    assert len(chosen) == SAMPLE_SIZE
    assert {word for name in chosen for word in units[name].command} == {
        word for unit in units.values() for word in unit.command
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_the_variants_that_hold_a_changed_line_are_found(tmp_path, seed):
    rng, flags = random.Random(seed), "ABC"
    variants = {str(n): {flag for bit, flag in enumerate(flags) if n >> bit & 1} for n in range(8)}
    lines, holders = [], {}

    def write_block(depth, holding):
        holders[len(lines)] = holding
        lines.append(f"int x{len(lines)}; /* #endif */")
        for _ in range(rng.randint(1, 2) if depth else 0):
            flag = rng.choice(flags)
            having = {name for name in holding if flag in variants[name]}
            lines.append(f"#if defined(HAS_{flag})")
            write_block(depth - 1, having)
            lines.append("#else")
            write_block(depth - 1, holding - having)
            lines.append("#endif")

    write_block(2, set(variants))
    changed, end = rng.choice([*holders]), rng.choice(["\n", "\r\n"])
    old = end.join([*lines, ""]).encode()
    lines[changed] = rng.choice(["float y;" + end, ""])  # replaced, or deleted
    new = "".join(line if n == changed else line + end for n, line in enumerate(lines)).encode()
    main = "#version 450\n" + "".join(f"#ifdef {flag}\n#define HAS_{flag}\n#endif\n" for flag in flags)
    files = {"s/a.comp": File(f'{main}#include "b.glsl"\n'.encode()), "s/b.glsl": File(new)}
    units = {
        name: Unit("../tree/s/a.comp", ("glslc", *(f"-D{flag}=1" for flag in defined)))
        for name, defined in variants.items()
    }
    found = readers_of_blocks(units, files, {"s/b.glsl": changed_blocks(old, new)}, tmp_path)
    assert [*map(set, found.values())] == [holders[changed]]


@pytest.mark.parametrize(
    ("log", "outcome"),
    [
        (None, "not run"),
        ("", "pass"),
        ("Validation Warning: [ SETTINGS ] | MessageID = 0x1\nIt is deprecated.\n", "pass"),
        ("X(ERROR): Validation Error: [ X ] | MessageID = 0x1 | with unknown VkStructureType (1)\n", "pass"),
        ("X(ERROR): Validation Error: [ SYNC-HAZARD ] Object 0; | MessageID = 0x1 | A hazard.\n", "wrong"),
        ("Validation Error: [ SYNC-HAZARD ] | MessageID = 0x1\nA hazard.\nObjects: 1\n", "wrong"),
        (
            "Validation Error: [ GPU-Assisted Validation Setup Error. ] | MessageID = 0x1 | No slot\n",
            "not run",
        ),
    ],
)
def test_only_the_layers_errors_fail_a_run(tmp_path, log, outcome):
    write_files(tmp_path, {} if log is None else {validation.LOG: log})
    run = validation.interpret(CaseRun(RunOutcome.PASS), tmp_path)
    assert run.outcome.value == outcome
    assert (run.detail == "SYNC-HAZARD: A hazard.") == (outcome == "wrong")
