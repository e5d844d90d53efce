"""What each PTX instruction does. One that no row matches, to the last modifier, is never run.

A row's syntax is the ISA manual's: `{.x}` is optional. A name that the row or CHOICES defines stands for any
of its words, and `$name` in the C++ is the word that was found. For another optional word it is a boolean.

In the operands, results come before `<-`. Each is of type T unless it names another: W is twice as wide as T,
and B is T's bits. `[a]` is an address, as wide as `.space` has them unless it names a type. `4*a` is four
operands, and `p?` may be left out.

A formula is C++ for one lane. The rounding mode, `.ftz`, `.sat`, `.relu` and the two halves of a packed type
are handled around it. An action is C++ for a whole warp; native/operations.h has what it calls.
"""

from __future__ import annotations

from patchkit.emulator.asynchronous import BULK_COPIES, MBARRIERS
from patchkit.emulator.rows import Row, action, formula

SIGNED, UNSIGNED, BITS = "s16 s32 s64", "u16 u32 u64", "b16 b32 b64"
INTEGER = f"{SIGNED} {UNSIGNED}"
WORDS = "s32 u32 s64 u64"
F16, BF16 = "f16 f16x2", "bf16 bf16x2"
HALF = f"{F16} {BF16}"
SCALAR = f"{INTEGER} {BITS} f32 f64"
STORED = f"b8 s8 u8 {SCALAR}"
CONVERTED = f"s8 u8 {INTEGER}"

CHOICES = {
    "rnd": "rn rz rm rp",
    "irnd": "rni rzi rmi rpi",
    "cmp": "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan",
    "logic": "and or xor",
    "space": "global shared local param const",
    "scope": "cta gpu sys",
    "order": "relaxed acquire release acq_rel",
    "strong": "volatile relaxed acquire release",
    "vec": "v2 v4",
    "cache": "ca cg cs lu cv wb wt",
    "evict": "L1::evict_normal L1::evict_first L1::evict_last L1::evict_unchanged L1::no_allocate",
    "prefetch": "L2::64B L2::128B L2::256B",
    "axis": "x y z",
    "shape": "m16n16k16 m8n32k16 m32n8k16",
    "layout": "row col",
}

UNARY, BINARY, TERNARY = "d <- a", "d <- a b", "d <- a b c"

# fmt: off
INTEGERS = [
    formula("add.T", BINARY, "d = a + b", T=INTEGER),
    formula("sub.T", BINARY, "d = a - b", T=INTEGER),
    formula("add.sat.T", BINARY, "d = saturate<$T>(s64(a) + b)", T="s32"),
    formula("sub.sat.T", BINARY, "d = saturate<$T>(s64(a) - b)", T="s32"),
    formula("mul.lo.T", BINARY, "d = a * b", T=INTEGER),
    formula("mul.hi.T", BINARY, "d = high_half(a, b)", T=INTEGER),
    formula("mul.wide.T", "d:W <- a b", "d = $W(a) * b", T="s16 u16 s32 u32"),
    formula("mad.lo.T", TERNARY, "d = a * b + c", T=INTEGER),
    formula("mad.hi.T", TERNARY, "d = high_half(a, b) + c", T=INTEGER),
    formula("mad.wide.T", "d:W <- a b c:W", "d = $W(a) * b + c", T="s16 u16 s32 u32"),
    formula("mul24.lo.T", BINARY, "d = extract_field(a, 0, 24) * extract_field(b, 0, 24)", T="s32 u32"),
    formula("mul24.hi.T", BINARY,
            "d = $W(extract_field(a, 0, 24)) * extract_field(b, 0, 24) >> 16", T="s32 u32"),
    formula("sad.T", TERNARY, "d = c + (a < b ? b - a : a - b)", T=INTEGER),
    formula("div.T", BINARY, "d = quotient(a, b)", T=INTEGER),
    formula("rem.T", BINARY, "d = remainder(a, b)", T=INTEGER),
    formula("abs.T", UNARY, "d = a < 0 ? -a : a", T=SIGNED),
    formula("neg.T", UNARY, "d = -a", T=SIGNED),
    formula("min.T", BINARY, "d = min(a, b)", T=INTEGER),
    formula("max.T", BINARY, "d = max(a, b)", T=INTEGER),
    formula("popc.T", "d:u32 <- a", "d = __builtin_popcountll(a)", T="b32 b64"),
    formula("clz.T", "d:u32 <- a", "d = leading_zeros(a)", T="b32 b64"),
    formula("bfind{.shiftamt}.T", "d:u32 <- a", "d = highest_bit(a, $shiftamt)", T=WORDS),
    formula("brev.T", UNARY, "d = reverse_bits(a)", T="b32 b64"),
    formula("bfe.T", "d <- a b:u32 c:u32", "d = extract_field(a, b & 255, c & 255)", T=WORDS),
    formula("bfi.T", "f <- a b c:u32 d:u32", "f = insert_field(a, b, c & 255, d & 255)", T="b32 b64"),
    formula("bmsk.clamp.T", BINARY, "d = shift_left(low_bits<u32>(b), a)", T="b32"),
    formula("bmsk.wrap.T", BINARY, "d = low_bits<u32>(b & 31) << (a & 31)", T="b32"),
    formula("vabsdiff4.T.A.S.add", TERNARY, "d = c + byte_distances(a, b)", T="u32", A="u32", S="u32"),
    formula("dp4a.T.S", "d <- a b:S c", "d = c + dot<8>(a, b, 0)", T="s32 u32", S="s32 u32"),
    formula("dp2a.lo.T.S", "d <- a b:S c", "d = c + dot<16>(a, b, 0)", T="s32 u32", S="s32 u32"),
    formula("dp2a.hi.T.S", "d <- a b:S c", "d = c + dot<16>(a, b, 2)", T="s32 u32", S="s32 u32"),
]


def with_carry(name: str, sources: str, terms: str, first_carry: int) -> list[Row]:
    """The translator adds the flag to the operands. As on a GPU, a subtraction sets it unless it borrows."""
    verb, _, half = name.partition(".")
    half, code = half and f".{half}", f"const u128 sum = {terms} + %s; d = sum, out = sum >> width<$T>"
    return [
        formula(f"{name}.cc.T", f"d out:u32 <- {sources}", code % first_carry, T=WORDS),
        formula(f"{verb}c{half}{{.cc}}.T", f"d out?:u32 <- {sources} carry:u32",
                code % "(carry & 1)", T=WORDS),
    ]


CARRIES = [
    *with_carry("add", "a b", "u128($B(a)) + $B(b)", 0),
    *with_carry("sub", "a b", "u128($B(a)) + $B(~b)", 1),
    *with_carry("mad.lo", "a b c", "u128($B(a * b)) + $B(c)", 0),
    *with_carry("mad.hi", "a b c", "u128($B(high_half(a, b))) + $B(c)", 0),
]

LOGIC = [
    formula("and.T", BINARY, "d = a & b", T=f"pred {BITS}"),
    formula("or.T", BINARY, "d = a | b", T=f"pred {BITS}"),
    formula("xor.T", BINARY, "d = a ^ b", T=f"pred {BITS}"),
    formula("not.T", UNARY, "d = ~a", T=f"pred {BITS}"),
    formula("cnot.T", UNARY, "d = !a", T=BITS),
    formula("lop3.T", "d <- a b c table", "d = look_up(a, b, c, table)", T="b32"),
    formula("shl.T", "d <- a b:u32", "d = shift_left(a, b)", T=BITS),
    formula("shr.T", "d <- a b:u32", "d = shift_right(a, b)", T=f"{BITS} {INTEGER}"),
    formula("shf.l.clamp.T", TERNARY, "d = (u64(b) << 32 | a) << min(c, 32u) >> 32", T="b32"),
    formula("shf.l.wrap.T", TERNARY, "d = (u64(b) << 32 | a) << (c & 31) >> 32", T="b32"),
    formula("shf.r.clamp.T", TERNARY, "d = (u64(b) << 32 | a) >> min(c, 32u)", T="b32"),
    formula("shf.r.wrap.T", TERNARY, "d = (u64(b) << 32 | a) >> (c & 31)", T="b32"),
    formula("prmt.T", TERNARY, "d = permute(a, b, c)", T="b32"),
]

FLOATS = [
    formula("add{.rnd}{.ftz}{.sat}.T", BINARY, "d = a + b", T=f"f32 f64 {HALF}"),
    formula("sub{.rnd}{.ftz}{.sat}.T", BINARY, "d = a - b", T=f"f32 f64 {HALF}"),
    formula("mul{.rnd}{.ftz}{.sat}.T", BINARY, "d = a * b", T=f"f32 f64 {HALF}"),
    formula("fma.rnd{.ftz}{.sat}.T", TERNARY, "d = fma(a, b, c)", T="f32 f64"),
    formula("mad.rnd{.ftz}{.sat}.T", TERNARY, "d = fma(a, b, c)", T="f32 f64"),
    formula("fma.rn{.ftz}{.sat}{.relu}.T", TERNARY, "d = narrow_fma(a, b, c)", T=HALF),
    formula("div.rnd{.ftz}.T", BINARY, "d = a / b", T="f32 f64"),
    formula("rcp.rnd{.ftz}.T", UNARY, "d = 1 / a", T="f32 f64"),
    formula("sqrt.rnd{.ftz}.T", UNARY, "d = sqrt(a)", T="f32 f64"),
    formula("abs{.ftz}.T", UNARY, "d = fabs(a)", T=f"f32 f64 {HALF}"),
    formula("neg{.ftz}.T", UNARY, "d = -a", T=f"f32 f64 {HALF}"),
    formula("min{.ftz}{.NaN}.T", BINARY,
            "d = $NaN && compare::nan(a, b) ? a + b : float_min(a, b)", T=f"f32 f64 {HALF}"),
    formula("max{.ftz}{.NaN}.T", BINARY,
            "d = $NaN && compare::nan(a, b) ? a + b : float_max(a, b)", T=f"f32 f64 {HALF}"),
    formula("copysign.T", "d:B <- a:B b:B", "d = insert_field(b, a, 0, width<$B> - 1)", T="f32 f64"),
    # The ISA bounds the error of these, and leaves their last bits open.
    formula("div.full{.ftz}.T", BINARY, "d = a / b", T="f32"),
    formula("div.approx{.ftz}.T", BINARY, "d = approximate_quotient(a, b)", T="f32"),
    formula("rcp.approx{.ftz}.T", UNARY, "d = 1 / a", T="f32 f64"),
    formula("sqrt.approx{.ftz}.T", UNARY, "d = sqrt(a)", T="f32"),
    formula("rsqrt.approx{.ftz}.T", UNARY, "d = 1 / sqrt(a)", T="f32 f64"),
    formula("ex2.approx{.ftz}.T", UNARY, "d = exp2(a)", T=f"f32 {HALF}"),
    formula("lg2.approx{.ftz}.T", UNARY, "d = log2(a)", T="f32"),
    formula("sin.approx{.ftz}.T", UNARY, "d = sin(a)", T="f32"),
    formula("cos.approx{.ftz}.T", UNARY, "d = cos(a)", T="f32"),
    formula("tanh.approx.T", UNARY, "d = tanh(a)", T=f"f32 {HALF}"),
]

COMPARISONS = [
    formula("setp.cmp{.ftz}.T", "p:pred <- a b", "p = compare::$cmp(a, b)", T=f"{SCALAR} f16 bf16"),
    formula("setp.cmp{.ftz}.T", "p:pred q:pred <- a b", "p = compare::$cmp(a, b), q = !p", T=SCALAR),
    formula("setp.cmp.logic{.ftz}.T", "p:pred q?:pred <- a b c:pred",
            "p = compare::$cmp(a, b) $logic c, q = !compare::$cmp(a, b) $logic c", T=SCALAR),
    formula("setp.cmp.T", "p:pred q:pred <- a:b32 b:b32",
            "p = compare::$cmp(Packed<$T>::get(a, 0), Packed<$T>::get(b, 0)), "
            "q = compare::$cmp(Packed<$T>::get(a, 1), Packed<$T>::get(b, 1))", T="f16x2 bf16x2"),
    formula("set.cmp{.ftz}.D.T", "d:u16x2 <- a b", "d = -compare::$cmp(a, b)", D="u32 s32", T="f16x2 bf16x2"),
    formula("set.cmp{.ftz}.D.T", "d:D <- a b",
            "d = -compare::$cmp(a, b)", D="u32 s32", T=f"{SCALAR} f16 bf16"),
    formula("set.cmp{.ftz}.D.T", "d:D <- a b",
            "d = compare::$cmp(a, b)", D=f"f32 {HALF}", T=f"{SCALAR} {HALF}"),
    formula("selp.T", "d:B <- a:B b:B c:pred", "d = c ? a : b", T=SCALAR),
]

CONVERSIONS = [
    formula("mov.T", "d:B <- a:B", "d = a", T=f"pred {SCALAR}"),
    # The translator adds .pack or .unpack where an operand is a vector.
    formula("mov.pack.T", "d <- a:b16 b:b16", "d = a | b << 16", T="b32"),
    formula("mov.pack.T", "d <- a:b32 b:b32", "d = a | u64(b) << 32", T="b64"),
    formula("mov.pack.T", "d <- a:b16 b:b16 c:b16 e:b16",
            "d = a | u64(b) << 16 | u64(c) << 32 | u64(e) << 48", T="b64"),
    formula("mov.unpack.T", "d:b16 e:b16 <- a", "d = a, e = a >> 16", T="b32"),
    formula("mov.unpack.T", "d:b32 e:b32 <- a", "d = a, e = a >> 32", T="b64"),
    formula("mov.unpack.T", "d:b16 e:b16 f:b16 g:b16 <- a",
            "d = a, e = a >> 16, f = a >> 32, g = a >> 48", T="b64"),
    formula("cvt.D.T", "d:D <- a", "d = a", D=CONVERTED, T=CONVERTED),
    formula("cvt.sat.D.T", "d:D <- a", "d = saturate<$D>(a)", D=CONVERTED, T=CONVERTED),
    formula("cvt.rnd{.ftz}{.sat}.D.T", "d:D <- a", "d = a", D="f16 f32 f64", T=CONVERTED),
    formula("cvt.rnd.D.T", "d:D <- a", "d = a", D="bf16", T="s8 u8 s16 u16 s32 u32"),
    formula("cvt.irnd{.ftz}{.sat}.D.T", "d:D <- a",
            "d = to_integer<$D>(a, sizeof(Register<$T>) == 8)", D=CONVERTED, T="f16 bf16 f32 f64"),
    formula("cvt.irnd{.ftz}{.sat}.D.T", "d:D <- a",
            "d = rint(a)", D="f16 bf16 f32 f64", T="f16 bf16 f32 f64"),
    formula("cvt{.rnd}{.ftz}{.sat}{.relu}.D.T", "d:D <- a",
            "d = a", D="f16 bf16 f32 f64", T="f16 bf16 f32 f64"),
    formula("cvt.rnd.D.T", "d:b32 <- a b",
            "d = Packed<$D>::put(a, 1) | Packed<$D>::put(b, 0)", D="f16x2 bf16x2", T="f32"),
    formula("cvt.rn.f16x2.e4m3x2", "d:b32 <- a:b16", "d = from_e4m3(a) | from_e4m3(a >> 8) << 16"),
    formula("cvt.rna.tf32.T", "d:b32 <- a", "d = to_tf32(a)", T="f32"),
    formula("cvt.pack.sat.D.T.C", "d:b32 <- a b c:b32",
            "d = c << 16 | u8(saturate<$D>(a)) << 8 | u8(saturate<$D>(b))", D="u8 s8", T="s32", C="b32"),
    formula("cvt.rn.relu.D.T", "d:b32 <- a b",
            "d = Packed<$D>::put(relu(a), 1) | Packed<$D>::put(relu(b), 0)", D="f16x2 bf16x2", T="f32"),
    formula("cvt.rn.f16x2.e5m2x2", "d:b32 <- a:b16", "d = from_e5m2(a) | from_e5m2(a >> 8) << 16"),
    formula("cvt.rn.satfinite.e4m3x2.T", "d:b16 <- a b",
            "d = to_f8(a, 3, 448) << 8 | to_f8(b, 3, 448)", T="f32"),
    formula("cvt.rn.satfinite.e5m2x2.T", "d:b16 <- a b",
            "d = to_f8(a, 2, 57344) << 8 | to_f8(b, 2, 57344)", T="f32"),
]

# The translator turns each use of a special register into one of these.
SPECIAL_REGISTERS = [
    formula("%tid.axis", "d:u32 <-", "d = warp.tid[$axis][lane]"),
    formula("%ntid.axis", "d:u32 <-", "d = warp.ntid[$axis]"),
    formula("%ctaid.axis", "d:u32 <-", "d = warp.ctaid[$axis]"),
    formula("%nctaid.axis", "d:u32 <-", "d = warp.nctaid[$axis]"),
    formula("%laneid", "d:u32 <-", "d = lane"),
    formula("%warpid", "d:u32 <-", "d = warp.index"),
    formula("%lanemask_eq", "d:u32 <-", "d = bit.of[lane]"),
    formula("%lanemask_lt", "d:u32 <-", "d = bit.of[lane] - 1"),
    formula("%lanemask_le", "d:u32 <-", "d = 2 * bit.of[lane] - 1"),
    formula("%lanemask_ge", "d:u32 <-", "d = -bit.of[lane]"),
    formula("%lanemask_gt", "d:u32 <-", "d = -2 * bit.of[lane]"),
    formula("%dynamic_smem_size", "d:u32 <-", "d = warp.dynamic_shared"),
    action("%clock", "d:u32 <-", "read_time<u32>(warp, in, lanes)"),
    action("%clock64", "d:u64 <-", "read_time<u64>(warp, in, lanes)"),
    action("%globaltimer", "d:u64 <-", "read_time<u64>(warp, in, lanes)"),
    formula("%envreg1", "d:u32 <-", "d = warp.grid_workspace >> 32"),
    formula("%envreg2", "d:u32 <-", "d = warp.grid_workspace"),
]


def atomic(operation: str, types: str, result: str, sources: str = "b:B") -> list[Row]:
    """`result` is what memory holds afterwards, where it held `a`."""
    syntax = f"{{.order}}{{.scope}}{{.space}}.{operation}.T"
    update = f"[]($B a, $B b, $B c, bool is_shared) -> $B {{ return {result}; }}"
    call = f"atomic<$space, $B, %d, {len(sources.split())}>(warp, in, lanes, $manner, {update})"
    atom = action(f"atom{syntax}", f"d:B <- [a] {sources}", call % 1, T=types)
    red = action(f"red{syntax}", f"<- [a] {sources}", call % 0, T=types)
    return [atom] if operation in ("exch", "cas") else [atom, red]


MEMORY = [
    action("mov.vec.T", "$vec*d:B <- $vec*a:B", "move<Register<$B>, $vec>(warp, in, lanes)", T=SCALAR),
    action("ld{.weak}{.strong}{.scope}{.space}{.cache}{.nc}{.evict}{.prefetch}{.vec}.T", "$vec*d <- [a]",
           "load<$space, $Loaded, $vec>(warp, in, lanes, $manner)", T=STORED),
    action("st{.weak}{.strong}{.scope}{.space}{.cache}{.evict}{.vec}.T", "<- [a] $vec*b",
           "store<$space, $B, $vec>(warp, in, lanes, $manner)", T=STORED),
    *atomic("add", "s32 u32 u64", "a + b"),
    *atomic("add", "f32", "add_bits<f32>(a, b, !is_shared)"),
    *atomic("add", "f64", "add_bits<f64>(a, b)"),
    *atomic("add.noftz", "f16 bf16", "add_bits<$T>(a, b)"),
    *atomic("add.noftz", "f16x2 bf16x2",
            "add_bits<$T>(a & 0xffff, b & 0xffff) | add_bits<$T>(a >> 16, b >> 16) << 16"),
    *atomic("min", WORDS, "min<$T>(a, b)"),
    *atomic("max", WORDS, "max<$T>(a, b)"),
    *atomic("inc", "u32", "a >= b ? 0 : a + 1"),
    *atomic("dec", "u32", "a == 0 || a > b ? b : a - 1"),
    *atomic("and", "b32 b64", "a & b"),
    *atomic("or", "b32 b64", "a | b"),
    *atomic("xor", "b32 b64", "a ^ b"),
    *atomic("exch", "b32 b64", "b"),
    *atomic("cas", BITS, "a == b ? c : a", "b:B c:B"),
    formula("cvta.space.T", UNARY, "d = a + base_of($space)", T="u64"),
    formula("cvta.to.space.T", UNARY, "d = a - base_of($space)", T="u64"),
    formula("isspacep.space", "p:pred <- a:u64", "p = is_in($space, a)", space="global shared local"),
    action("cp.async.cache.shared.global{.prefetch}", "<- [to]:u32 [from] size",
           "copy_async(warp, in, lanes, 2)"),
    action("cp.async.cache.shared.global{.prefetch}", "<- [to]:u32 [from] size read",
           "copy_async(warp, in, lanes, 3)"),
    action("cp.async.commit_group", "<-", "warp.commit_copies(lanes)"),
    action("cp.async.wait_group", "<- left", "warp.wait_for_copies(in, lanes, *warp.values<u32>(in, 0))"),
    action("cp.async.wait_all", "<-", "warp.commit_copies(lanes), warp.wait_for_copies(in, lanes, 0)"),
    action("membar.level", "<-", "warp.fence(lanes, $manner)", level="cta gl sys"),
    action("fence{.kind}.scope", "<-", "warp.fence(lanes, $manner)", kind="sc acq_rel"),
    action("prefetch{.space}.level", "<- [a]", "", level="L1 L2"),
]


def texture(geometry: str, coordinates: int, kind: str = "f32") -> Row:
    name = geometry[::-1] if geometry[0].isdigit() else geometry
    return action(f"tex.{geometry}.v4.D.T", f"4*d:b32 <- handle:u64 {coordinates}*a:b32",
                  f"warp.sample(in, lanes, Geometry::{name}, {int(kind == 's32')})", D="u32 s32 f32", T=kind)


TEXTURES = [
    texture("1d", 1, "s32"), texture("1d", 1), texture("2d", 2), texture("3d", 4),
    texture("a1d", 2), texture("a2d", 4), texture("cube", 4),
    action("sust.b.2d{.vec}.T.trap", "<- handle:u64 x:s32 y:s32 $vec*b",
           "store_to_surface<$T, $vec>(warp, in, lanes)", T=f"b8 {BITS}"),
]

_MEET = "warp.meet(in, lanes, warp.values<Mask>(in, %d), warp.values<u32>(in, %d), %s)"
_GATHER = "collect(warp, in, lanes, [](u32 lane, Mask members, const u32 * a) -> u32 { return %s; })"
_REDUCE = _GATHER % "reduce<$T>(members, a, []($T a, $T b) { return %s; })"

WARPS = [
    action("shfl.sync.mode.T", "d p?:pred <- a b c members",
           _MEET % (5, 2, "finish_shuffle<Shuffle::$mode>"),
           mode="up down bfly idx", T="b32"),
    action("vote.sync.all.T", "d <- a members:b32", _GATHER % "!(members & ~ballot(a))", T="pred"),
    action("vote.sync.any.T", "d <- a members:b32", _GATHER % "!!(members & ballot(a))", T="pred"),
    action("vote.sync.uni.T", "d <- a members:b32",
           _GATHER % "!(members & ballot(a)) || !(members & ~ballot(a))", T="pred"),
    action("vote.sync.ballot.T", "d <- a:pred members", _GATHER % "members & ballot(a)", T="b32"),
    action("match.any.sync.T", "d <- a members", _GATHER % "members & equal_to(a[lane], a)", T="b32"),
    action("redux.sync.add.T", "d <- a members", _REDUCE % "a + b", T="s32 u32"),
    action("redux.sync.op.T", "d <- a members", _REDUCE % "$op(a, b)", op="min max", T="s32 u32"),
    action("redux.sync.and.T", "d <- a members", _REDUCE % "a & b", T="b32"),
    action("redux.sync.or.T", "d <- a members", _REDUCE % "a | b", T="b32"),
    action("redux.sync.xor.T", "d <- a members", _REDUCE % "a ^ b", T="b32"),
    formula("activemask.T", "d <-", "d = lanes", T="b32"),
    action("bar.warp.sync", "<- members:b32", _MEET % (0, 0, "finish_warp_barrier")),
]

_FIRST = "warp.values<u32>(in, %d)[first(lanes)]"
_VOTES = "ballot(warp.values<u32>(in, 2))"
_VOTE = f"warp.wait(lanes, {{{_FIRST % 1}, 0, $aligned, {_VOTES}, finish_tally<Tally::%s>}})"

# The translator spells `bar` as `barrier.aligned`, which it stands for.
BARRIERS = [
    action("barrier{.cta}.sync{.aligned}", "<- a:u32", f"warp.wait(lanes, {{{_FIRST % 0}, 0, $aligned}})"),
    action("barrier{.cta}.sync{.aligned}", "<- a:u32 b:u32",
           f"warp.wait(lanes, {{{_FIRST % 0}, {_FIRST % 1}, $aligned}})"),
    action("barrier{.cta}.arrive{.aligned}", "<- a:u32 b:u32",
           f"if (warp.converge(lanes)) warp.arrive({_FIRST % 0}, {_FIRST % 1})"),
    action("barrier{.cta}.red.popc{.aligned}.T", "d <- a c:pred", _VOTE % "popc", T="u32"),
    action("barrier{.cta}.red.and{.aligned}.T", "d <- a:u32 c", _VOTE % "all", T="pred"),
    action("barrier{.cta}.red.or{.aligned}.T", "d <- a:u32 c", _VOTE % "any", T="pred"),
    action("griddepcontrol.wait", "<-", "warp.wait_for_prerequisites(lanes)"),
    action("griddepcontrol.launch_dependents", "<-", "warp.launch_dependents()"),
    action("nanosleep.T", "<- a", "warp.poll()", T="u32"),
]


def product(m: int, k: int, sums: str, factors: str, operands: str) -> Row:
    code = f"if (warp.converge(lanes)) multiply_matrices<{m}, {k}, $D, $A, $F>(warp, in)"
    syntax = f"mma.sync.aligned.m{m}n8k{k}.row.col.D.A.F.C"
    return action(syntax, operands, code, D=sums, A=factors, F=factors, C=sums, T="b32")


def fragment(verb: str, matrix: str, kind: str, count: int) -> Row:
    operands = f"{count}*d:b32 <- [a] stride:u32" if verb == "load" else f"<- [a] {count}*d:b32 stride:u32"
    call = f"wmma::$shape::{matrix.replace('d', 'c').upper()}::{verb}<$space, $B, {count}>"
    return action(f"wmma.{verb}.{matrix}.sync.aligned.layout.shape{{.space}}.T", operands,
                  f"if (warp.converge(lanes)) {call}(warp, in, wmma::$layout)", T=kind)


def fragment_product(sums: str, count: int) -> Row:
    return action("wmma.mma.sync.aligned.layout.second.shape.D.C", f"{count}*d <- 8*a 8*b {count}*c",
                  "if (warp.converge(lanes)) wmma::$shape::multiply<$D>(warp, in)",
                  second="row col", D=sums, C=sums, T="b32")


MATRICES = [
    action("ldmatrix.sync.aligned.m8n8.num{.trans}{.space}.b16", "$num*d:b32 <- [a]",
           "if (warp.converge(lanes)) load_matrix<$space, $num>(warp, in, $trans)", num="x1 x2 x4"),
    action("movmatrix.sync.aligned.m8n8.trans.b16", "d:b32 <- a:b32",
           "if (warp.converge(lanes)) transpose_matrix(warp, in)"),
    product(16, 8, "f16", "f16", "2*d <- 2*a b 2*c"),
    product(16, 16, "f16", "f16", "2*d <- 4*a 2*b 2*c"),
    product(16, 8, "f32", "f16 bf16", "4*d <- 2*a b 4*c"),
    product(16, 16, "f32", "f16 bf16", "4*d <- 4*a 2*b 4*c"),
    product(16, 4, "f32", "tf32", "4*d <- 2*a b 4*c"),
    product(16, 8, "f32", "tf32", "4*d <- 4*a 2*b 4*c"),
    product(8, 16, "s32", "s8 u8", "2*d <- a b 2*c"),
    product(16, 16, "s32", "s8 u8", "4*d <- 2*a b 4*c"),
    product(16, 32, "s32", "s8 u8", "4*d <- 4*a 2*b 4*c"),
    fragment("load", "a", "f16", 8),
    fragment("load", "b", "f16", 8),
    fragment("load", "c", "f16", 4),
    fragment("load", "c", "f32", 8),
    fragment("store", "d", "f16", 4),
    fragment("store", "d", "f32", 8),
    fragment_product("f16", 4),
    fragment_product("f32", 8),
]

CONTROL = [
    action("bra{.uni}", "<-", "warp.branch(in, lanes)"),
    action("exit", "<-", "warp.exit(lanes)"),
    action("trap", "<-", "warp.fail(719)"),  # cudaErrorLaunchFailure
    action("call.vprintf", "d:s32 <- format:u64 arguments:u64", "print(warp, in, lanes)"),
    action("call.__assertfail", "<- message:u64 file:u64 line:u32 function:u64 size:u64",
           "fail_assertion(warp, in, first(lanes))"),
    action("lacking", "<-", "warp.lack(in)"),  # stands for whatever the translator refused
]
# fmt: on

TABLE = [
    *(*INTEGERS, *LOGIC, *FLOATS, *COMPARISONS, *CONVERSIONS, *SPECIAL_REGISTERS),
    *(*CARRIES, *MEMORY, *TEXTURES, *WARPS, *BARRIERS, *MATRICES, *CONTROL),
    *(*MBARRIERS, *BULK_COPIES),
]
