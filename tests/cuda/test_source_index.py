"""What is read from sources and symbols before a slice is compiled."""

import pytest

from patchkit.core.files import File
from patchkit.difftest.building.source_index import SourceIndex
from patchkit.difftest.building.symbols import function_name, is_data, unresolved

TREE = {
    "gpu/main.cu": """\
#include "gpu/add.cuh"
static void multiply(int x) {
    if (small(x)) { by_vector(x); } else { by_matrix(x); }
}
static bool forward(int op) {
    switch (op) {
        case GGML_OP_ADD:
        case GGML_OP_ADD1: // not by_matrix(x);
            op_add(op);
            break;
        case GGML_OP_MUL_MAT: multiply(op); break;
        case GGML_UNARY_OP_GELU: return op_gelu(op);
    }
}
""",
    "gpu/add.cuh": '#include "common.cuh"\nvoid op_add(int x);\n',
    "gpu/common.cuh": "#define by_vector renamed\n",
    "gpu/add.cu": '#include "add.cuh"\n#define X { \\\n}\nvoid op_add(\n    int x = f(1))\n{\n}\n',
    "gpu/unary.cu": "static void op_add(int) {}\ntemplate <int n>\nbool op_gelu(int x) { op_add(x); }\n",
    "gpu/vector.cu": "template <float (*op)(float)>\n__launch_bounds__(32) void by_vector(int x) {}\n",
    "gpu/matrix.cuh": "template <int type>\nvoid tile(int x) {}\n",
    "gpu/matrix.cu": '#include "matrix.cuh"\nvoid by_matrix(int x) { tile<2>(x); }\n',
    "gpu/instances/q4.cu": '#include "../matrix.cuh"\nDECLARE(2);\n',
}


@pytest.fixture(params=["\n", "\r\n"])
def index(request):
    files = {path: File(text.replace("\n", request.param).encode()) for path, text in TREE.items()}
    return SourceIndex(files, [path for path in TREE if path.endswith(".cu")])


@pytest.mark.parametrize(
    ("op", "sources"),
    [
        ("ADD", ["add"]),
        ("ADD1", ["add"]),
        ("GELU", ["unary"]),
        ("MUL_MAT", ["matrix", "vector"]),
        ("MUL", []),
    ],
)
def test_an_op_leads_from_the_dispatcher_to_its_sources(index, op, sources):
    names = index.named_for([op], index.dispatcher())
    assert {path for name in names for path in index.sources_defining(name)} == {
        f"gpu/{name}.cu" for name in sources
    }


def test_a_header_leads_to_all_that_include_it(index):
    assert index.sources_including(["gpu/common.cuh"]) == {"gpu/main.cu", "gpu/add.cu"}
    assert index.sources_instantiating("tile") == {"gpu/matrix.cu", "gpu/instances/q4.cu"}
    assert not index.sources_instantiating("op_add")


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("void tile<(kind)2, 64>(int)", "q4"),
        ("void tile<(kind)8, 64>(int)", "q8"),
        ("void tile<(kind)8, 32>(int)", "small"),
    ],
)
def test_an_instance_is_first_looked_for_where_its_arguments_stand(name, first):
    tree = {
        "tile.cuh": "enum kind { Q4 = 2, Q8 = 8 };\ntemplate <kind k, int n>\nvoid tile(int x) {}\n",
        "caller.cu": '#include "tile.cuh"\n',
        "q4.cu": '#include "tile.cuh"\nDECLARE(Q4);\n',
        "q8.cu": '#include "tile.cuh"\nDECLARE(Q8, 16);\nDECLARE(Q8, 64);\n',
        "small.cu": '#include "tile.cuh"\ntemplate void tile<Q8, 32>(int);\n',
    }
    candidates = SourceIndex(
        {path: File(text.encode()) for path, text in tree.items()}, [*tree][1:]
    ).candidates(name)
    assert candidates[0] == f"{first}.cu" and len(candidates) == 4


def test_a_name_that_a_macro_gives_is_found(index):
    assert index.sources_defining("renamed") == {"gpu/vector.cu"}
    assert index.files_mentioning("tile") == {"gpu/matrix.cu", "gpu/matrix.cuh"}


@pytest.mark.parametrize(
    ("symbol", "name", "function", "data"),
    [
        ("quantize_row", "quantize_row", "quantize_row", False),
        ("_Z3addi", "add(int)", "add", False),
        ("_Z4tile", "void tile<(ggml_type)2, a<b> >(context&, a<b> const&)", "tile", False),
        ("_ZN2ov3op", "ov::op::name[abi:cxx11](int) const", "name", False),
        ("_ZTV4Pass", "vtable for ov::Pass", "Pass", True),
    ],
)
def test_symbols(symbol, name, function, data):
    assert (function_name(name), is_data(symbol, name)) == (function, data)


def test_both_linkers_are_understood():
    gnu = "ld: x.o: in function `f':\nx.cu:(.text+0x1): undefined reference to `_Z3addi'\n"
    assert unresolved(gnu + gnu + "ld.lld: error: undefined symbol: sum\n") == ["_Z3addi", "sum"]
