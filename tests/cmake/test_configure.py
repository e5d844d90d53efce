import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from downstream import CMAKE, with_tools
from support import ROOT, commit_all, edit, git, invoke, read_files, run, write_files

pytestmark = pytest.mark.slow

FETCH = """\
include(FetchContent)
FetchContent_Declare(lib URL "${CMAKE_SOURCE_DIR}/lib.tar" SOURCE_SUBDIR not-there)
FetchContent_MakeAvailable(lib)
patchkit_apply(REGISTRY patches/lib SOURCE_DIR "${lib_SOURCE_DIR}" OUT_VAR patched)"""


@pytest.fixture(scope="session")
def oldest_cmake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cmake-3.18")
    run("install", "--quiet", "--target", folder, "cmake==3.18.*", program=[sys.executable, "-m", "pip"])
    return folder / "cmake/data/bin/cmake"


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
@pytest.mark.parametrize("version", ["newest", "oldest"])
def test_a_plain_build_follows_the_registry(project, generator, version, request):
    if version == "oldest":
        project.cmake_program = request.getfixturevalue("oldest_cmake")
    commit_all(project.root)  # a folder inside another repository is where `git apply` does nothing
    upstream = read_files(project.upstream, skip=())
    assert "1 hunk of 1 patch" in project.cmake("-B", "build", "-G", generator).out
    assert project.build() == ({"main.c", "one.c", "ten.c"}, 12)
    assert "Configuring" not in project.cmake("--build", "build").out
    project.cmake("-B", "build")
    assert project.build() == (set(), 12)

    project.patch("two", edit("return 1", "return 3", "one.c"))
    assert project.build() == ({"one.c"}, 13)
    project.patch("twenty", edit("return 10", "return 20", "ten.c"))
    assert project.build() == ({"ten.c"}, 23)
    (project.registry / "two.toml").unlink()
    assert project.build() == ({"one.c"}, 21)

    project.patch("twenty", edit("return 11", "return 20", "ten.c"))
    for _ in range(2):
        failed = project.cmake("--build", "build", status=None)
        assert failed.status and "twenty.toml:3: error: anchor not found in ten.c" in failed.out + failed.err
    project.patch("twenty", edit("return 10", "return 20", "ten.c"), body="Only words changed.")
    assert project.build() == (set(), 21)

    assert read_files(project.upstream, skip=()) == upstream
    assert not project.tree.exists()
    copies = (project.root / "build/patchkit/lib").rglob("*.c")
    assert [path.stat().st_nlink for path in copies if not path.is_symlink()] == [1, 1]


def test_a_whole_file_beside_the_patches_and_a_local_upstream_are_watched(project):
    write_files(project.registry, {"files/one.h": "#define ONE 5\n"})
    whole = {"file": "one.h", "content": "files/one.h"}
    project.patch(
        "two",
        edit("int one(void) { return 1", '#include "one.h"\nint one(void) { return ONE', "one.c"),
        whole,
    )
    project.cmake("-B", "build", "-G", "Ninja")
    assert project.build()[1] == 15
    write_files(project.registry, {"files/one.h": "#define ONE 6\n"})
    assert project.build() == ({"one.c"}, 16)
    write_files(project.upstream, {"ten.c": "int ten(void) { return 30; }\n"})
    assert project.build() == ({"ten.c"}, 36)


def test_fetch_content_and_its_override(project):
    project.root = project.root.rename(
        project.root.with_name("plain")
    )  # FetchContent itself dislikes [ and é
    project.configure("")
    upstream = project.root / "upstream"
    shutil.rmtree(upstream / "odd")
    shutil.make_archive(project.root / "lib", "tar", project.root, "upstream")
    write_files(project.root / "patches/lib", {"upstream.toml": "format = 1\n"})
    project.lists(FETCH)
    project.cmake("-B", "build", "-G", "Ninja")
    assert project.build()[1] == 12
    write_files(upstream, {"ten.c": "int ten(void) { return 30; }\n"})
    before = read_files(upstream, skip=())
    project.cmake("-B", "build", f"-DFETCHCONTENT_SOURCE_DIR_LIB={upstream}")
    assert project.build() == ({"ten.c"}, 32)
    assert read_files(upstream, skip=()) == before


def test_a_submodule_stays_clean(project):
    commit_all(project.upstream)
    git(project.root, "init", "-q")
    git(project.root, "-c", "protocol.file.allow=always", "submodule", "add", "-q", project.upstream, "tree")
    project.configure("")
    project.cmake("-B", "build", "-G", "Ninja")
    assert project.build()[1] == 12
    assert git(project.tree, "status", "--porcelain", "--ignored") == ""


def test_two_registries_of_one_name(project):
    shutil.copytree(project.registry, project.root / "other/lib")
    (project.root / "other/lib/two.toml").write_text(
        (project.registry / "two.toml").read_text().replace("2", "7")
    )
    project.lists(
        "patchkit_apply(REGISTRY patches/lib OUT_VAR patched)\n"
        "patchkit_apply(REGISTRY other/lib OUT_VAR other)\n"
        'configure_file("${other}/one.c" other.c COPYONLY)'
    )
    project.cmake("-B", "build", "-G", "Ninja")
    assert project.build()[1] == 12
    assert "return 7" in (project.root / "build/other.c").read_text()


def test_six_configures_at_once_share_one_download(project, tmp_path):
    archive = shutil.make_archive(tmp_path / "lib", "gztar", project.upstream)
    (project.registry / "upstream.toml").unlink()
    project("-r", "patches/lib", "init", "--tree", "tree", "--source", archive, env={"PATCHKIT_CACHE": "old"})
    env = {"PATCHKIT_CACHE": str(tmp_path / "cache")}
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: project.cmake("-B", f"build{n}", "-G", "Ninja", env=env), range(6)))
    assert all("return 2" in (project.root / f"build{n}/patchkit/lib/one.c").read_text() for n in range(6))
    assert len(list((tmp_path / "cache/sources").glob("*/one.c"))) == 1


def test_a_sandbox_with_no_home(project):
    project.cmake("-B", "build", "-G", "Ninja", env={"PATCHKIT_CACHE": str(project.root / "main.c/cache")})
    assert project.build()[1] == 12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("REGISTRY patches/lib SOURCE_DIR ${unset} OUT_VAR patched", "SOURCE_DIR is empty"),
        ('REGISTRY patches/lib SOURCE_DIR "" OUT_VAR patched', "SOURCE_DIR is empty"),
        ("REGISTRY patches/lib", "Usage: patchkit_apply"),
        ("REGISTRY absent OUT_VAR patched", "is not a registry"),
    ],
)
def test_wrong_calls(project, call, message):
    project.lists(f"patchkit_apply({call})")
    assert message in project.cmake("-B", "build", "-G", "Ninja", status=1).err


def test_the_example_shows_its_patch(tmp_path):
    example = shutil.copytree(
        ROOT / "examples/downstream", tmp_path / "example", ignore=shutil.ignore_patterns("build", "vendor")
    )
    invoke("cmake", "cmake", cwd=example)
    for args in (("-B", "build", "-G", "Ninja", "-DCMAKE_BUILD_TYPE=None"), ("--build", "build")):
        run(*args, program=[CMAKE], cwd=example, env=with_tools())
    # The F16 table is off by about 2e-3.
    assert float(run(program=[example / "build/gelu"]).out.removeprefix("largest GELU error:")) < 1e-5


def test_every_configure_warns_of_a_parked_patch(project):
    project.patch("later", edit("gone", "back", "one.c"), parked={"base": "../../upstream"})
    for _ in range(4):  # from the third on, `apply` repeats what it printed before
        said = project.cmake("-B", "build", "-G", "Ninja").err
        assert "CMake Warning" in said and "later is parked" in said


def test_the_copy_is_no_part_of_the_apps_repository(project):
    stamp = "execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})\n"
    project.patch("stamp", edit("add_library", f"{stamp}add_library", "CMakeLists.txt"))
    head = commit_all(project.root)
    done = project.cmake("-B", "build", "-G", "Ninja")
    assert "not a git repository" in done.err and head not in done.out
    git(project.root, "clean", "-fdxq")
    assert not (project.root / "build").exists()


def test_a_git_source_in_a_sandbox_with_no_home(project, tmp_path):
    clone = shutil.copytree(project.upstream, tmp_path / "clone", ignore=shutil.ignore_patterns("odd"))
    for answer in (10, 20):
        write_files(clone, {"ten.c": f"int ten(void) {{ return {answer}; }}\n"})
        project.configure(f'[source]\ngit = "{clone}"\nrev = "{commit_all(clone)}"\n')
        project.cmake(
            "-B", "build", "-G", "Ninja", env={"PATCHKIT_CACHE": str(project.root / "main.c/cache")}
        )
        assert f"return {answer}" in (project.root / "build/patchkit/lib/ten.c").read_text()


def test_with_chooses_the_optional_patches(project):
    project.patch("twenty", edit("return 10", "return 20", "ten.c"), when="big")
    project.patch("note", edit("add_library", "# note\nadd_library", "CMakeLists.txt"), when="note")
    project.lists(
        'patchkit_apply(REGISTRY patches/lib WITH "${options}" OUT_VAR patched)\n'
        "patchkit_apply(REGISTRY patches/lib OUT_VAR other WITH note)"
    )
    project.cmake("-B", "build", "-G", "Ninja")
    assert project.build()[1] == 12
    assert "with big and note" in project.cmake("-B", "build", "-Doptions=note;big").out
    assert project.build() == ({"ten.c"}, 22)
    [other] = project.root.glob("build/patchkit/lib-*/ten.c")
    assert "return 10" in other.read_text()
    project.cmake("-B", "build", "-Doptions=")
    assert project.build() == ({"ten.c"}, 12)
    assert "did you mean 'big'?" in project.cmake("-B", "build", "-Doptions=bigg", status=1).err
