from dataclasses import fields

import pytest
from support import write_files

from patchkit.difftest.cases import CaseOptions
from patchkit.difftest.catalog import Catalog

CASE = (
    "from patchkit.verify import case\nimport _limits\n@case(limit=_limits.LIMIT)\ndef {}(g, limit): pass\n"
)


def test_each_folder_has_its_own_helpers(tmp_path):
    for name in "az":
        write_files(tmp_path / name, {"_limits.py": f"LIMIT = {name!r}", "cases.py": CASE.format(name)})
    assert [case.id for case in Catalog(tmp_path).cases] == ["a[limit=a]", "z[limit=z]"]


def test_a_stem_names_all_of_its_file_though_a_function_has_that_name(tmp_path):
    write_files(tmp_path, {"_limits.py": "LIMIT = 1", "op.py": CASE.format("op") + CASE.format("op_large")})
    catalog = Catalog(tmp_path)
    assert [case.name for case in catalog.select("op")] == ["op", "op_large"]
    assert [case.name for case in catalog.select("op[limit=1]")] == ["op"]


@pytest.mark.parametrize("name", [item.name for item in fields(CaseOptions)])
@pytest.mark.parametrize(
    "text",
    [
        "@case({0}=[False, True])\ndef c(g, {0}): ...",
        "@case({0}=[1, 2])\ndef c(g, **parameters): ...",
        "@case({0}=['a', 'b'])\ndef c(g, {0}='a'): ...",
        "@case({0}=True)\ndef c(g, *, {0}=False): ...",
    ],
)
def test_a_parameter_may_not_have_an_options_name(tmp_path, name, text):
    write_files(tmp_path, {"c.py": f"from patchkit.verify import case\n{text.format(name)}\n"})
    [problem] = Catalog(tmp_path).problems
    assert f"`{name}` is an option of @case" in problem.message and problem.place.line == 2
