import pytest
from support import Workspace, edit

TREE = {
    "CMakeLists.txt": "add_subdirectory(ggml)\nadd_subdirectory(src)\n",
    "ggml/CMakeLists.txt": "add_library(ggml src/ggml.c)\n",
    "ggml/src/ggml.c": "int ggml_one(void) { return 1; }\n",
    "ggml/src/ggml-cpu/CMakeLists.txt": "",
    **{f"ggml/include/ggml{name}.h": "int ggml_one(void);\n" for name in ("", "-alloc", "-backend")},
    "ggml/src/ggml-metal/metal.m": "old\n",
    "src/CMakeLists.txt": "add_library(model\n    model.c)\n",
    "src/model.c": "int model(void) { return 2; }\n",
    "examples/main.c": "int main(void) { return 3; }\n",
}


@pytest.mark.slow
def test_a_patch_outside_ggml_is_compiled_or_said_not_to_be(tmp_path):
    work = Workspace(tmp_path, TREE)
    work.patch("broken", edit("2", "undeclared", "src/model.c"))
    work.patch("example", edit("3", "undeclared", "examples/main.c"))
    done = work("verify", "--each", "--build-only", status=1, env={"PATCHKIT_CACHE": str(tmp_path / "cache")})
    assert "broken's hunk in src/model.c does not build alone" in done.err
    assert "example changes examples/main.c, which was not compiled" in done.err

    work.patch("broken", edit("2", "4", "src/model.c"))
    work.patch("elsewhere", edit("old", "new", "ggml/src/ggml-metal/metal.m"), ops=["ADD"])
    options = "--backend", "cpu", "--each", "--build-only", "--bench", "--json"
    done = work("verify", *options, env={"PATCHKIT_CACHE": str(tmp_path / "cache")}).json
    assert ([item["patch"] for item in done["patches"]], done["copy_bandwidth"]) == (
        ["broken", "example"],
        {},
    )
    assert [entry["compiled"] for entry in work("report", "--json").json["patches"]] == [["cpu"], [], []]
