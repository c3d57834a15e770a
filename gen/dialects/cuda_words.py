"""OpenCL's types, constants and functions, each defined in CUDA C. A kernel gets only those that it names."""

import re
from collections.abc import Iterable

from kernelwright.gen.dialects.cuda_source import VECTOR_TYPE, names_in

_SCALARS = {name: name for name in ("float", "uchar", "short", "ushort", "int", "uint", "long", "ulong")}
_SCALARS["char"] = "signed char"
_TYPE, _LANES = f"({'|'.join(_SCALARS)})", "(2|4|8|16)"
_RANGES = {"char": (8, True), "short": (16, True), "int": (32, True), "long": (64, True)}
_RANGES |= {f"u{name}": (bits, False) for name, (bits, _) in _RANGES.items()}

# CUDA has these for a float, under the same names.
_MATH = (
    "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc exp exp2 expm1 fabs floor fma fmax fmin "
    "fmod log log1p log2 pow rint round rsqrt sin sinh sqrt tan tanh trunc"
)

# Functions of scalars, which vectors apply lane by lane.
_LANE_BY_LANE = {name: f"using ::{name};" for name in _MATH.split()} | {
    "min": "__device__ auto min(Scalar auto a, Scalar auto b) { return b < a ? b : a; }",
    "max": "__device__ auto max(Scalar auto a, Scalar auto b) { return a < b ? b : a; }",
    "clamp": "template <Scalar T> __device__ T clamp(T x, auto low, auto high) { return min(max(x, low), high); }",
    "abs": "template <Scalar T> __device__ T abs(T x) { return x < 0 ? -x : x; }",
    "mad": "__device__ inline float mad(float a, float b, float c) { return a * b + c; }",
    "mad24": "template <Scalar T> __device__ T mad24(T a, auto b, auto c) { return a * b + c; }",
    "mul24": "template <Scalar T> __device__ T mul24(T a, auto b) { return a * b; }",
    "mul_hi": (
        "__device__ inline uint mul_hi(uint a, uint b) { return __umulhi(a, b); }\n"
        "__device__ inline int mul_hi(int a, int b) { return __mulhi(a, b); }"
    ),
    "nearest_quotient": "__device__ inline float nearest_quotient(float a, float b) { return __fdiv_rn(a, b); }",
}

_OTHERS = {
    "Scalar": "template <class T> concept Scalar = requires(T x) { (float)x; };",
    "INFINITY": "#define INFINITY __int_as_float(0x7f800000)",
    "NAN": "#define NAN __int_as_float(0x7fffffff)",
    "FLT_MAX": "#define FLT_MAX 0x1.fffffep127f",
    "FLT_MIN": "#define FLT_MIN 0x1p-126f",
    "INT_MAX": "#define INT_MAX 2147483647",
    "INT_MIN": "#define INT_MIN (-INT_MAX - 1)",
    "UINT_MAX": "#define UINT_MAX 4294967295u",
    "LONG_MAX": "#define LONG_MAX 9223372036854775807L",
    "LONG_MIN": "#define LONG_MIN (-LONG_MAX - 1)",
    "thread_index": "__device__ inline size_t thread_index() { return (size_t)blockIdx.x * blockDim.x + threadIdx.x; }",
    "isnan": "template <class T> __device__ auto isnan(T x) { return x != x; }",
    "isinf": "template <class T> __device__ auto isinf(T x) { return fabs(x) == INFINITY; }",
    "isfinite": "template <class T> __device__ auto isfinite(T x) { return fabs(x) < INFINITY; }",
    "any": """\
template <class T, int N> __device__ bool any(Vector<T, N> mask)
{
    bool found = false;
    EACH_LANE found |= mask[i] < 0;
    return found;
}""",
    "all": "template <class T, int N> __device__ bool all(Vector<T, N> mask) { return !any(~mask); }",
    "select": """\
template <class V> __device__ V select(V no, V yes, bool condition) { return condition ? yes : no; }
template <class V, class T, int N> __device__ V select(V no, V yes, Vector<T, N> mask)
{
    EACH_LANE no[i] = mask[i] < 0 ? yes[i] : no[i];
    return no;
}""",
    "atomic_max": "template <class T, class U> __device__ T atomic_max(T *at, U x) { return atomicMax(at, (T)x); }",
    "compare_and_swap": """\
__device__ inline uint compare_and_swap(volatile uint *at, uint guess, uint value)
{
    return atomicCAS((uint *)at, guess, value);
}""",
    "bit_cast": """\
template <class To, class From> __device__ To bit_cast(From from)
{
    static_assert(sizeof(To) == sizeof(From), "the types must have the same size");
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}""",
    # A half is only its bits: the templates load and store halves, and compute in floats.
    "half": "typedef ushort half;",
    "vload_half": """\
__device__ inline float vload_half(size_t at, const half *from)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(from[at]));
    return value;
}""",
    "vstore_half_rte": """\
__device__ inline void vstore_half_rte(float value, size_t at, half *to)
{
    half rounded;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded) : "f"(value));
    to[at] = rounded;
}""",
}

# Families of functions, by a pattern for their names. {0} is the name, and the others are the pattern's groups.
_FAMILIES = {
    rf"as_({'|'.join(_SCALARS)}|{VECTOR_TYPE})": "__device__ {1} {0}(auto x) {{ return bit_cast<{1}>(x); }}",
    rf"convert_{_TYPE}": "__device__ {1} {0}(Scalar auto x) {{ return ({1})x; }}",
    rf"convert_({VECTOR_TYPE})(?:_sat|_rte|_sat_rte)?": """\
template <class T, int N> __device__ {1} {0}(Vector<T, N> x) {{ {1} y; EACH_LANE y[i] = {scalar}(x[i]); return y; }}""",
    rf"convert_{_TYPE}(?:_sat)?_rte": "__device__ inline {1} {0}(float x) {{ return {unrounded}(rint(x)); }}",
    rf"vload{_LANES}": """\
template <class T, int N = {1}> __device__ Vector<T, N> {0}(size_t at, const T *from)
{{
    Vector<T, N> values;
    EACH_LANE values[i] = from[at * N + i];
    return values;
}}""",
    rf"vstore{_LANES}": """\
template <class T, int N> __device__ void {0}(Vector<T, N> x, size_t at, T *to)
{{
    EACH_LANE to[at * N + i] = x[i];
}}""",
    rf"vload_half{_LANES}": """\
template <int N = {1}> __device__ Vector<float, N> {0}(size_t at, const half *from)
{{
    Vector<float, N> values;
    EACH_LANE values[i] = vload_half(at * N + i, from);
    return values;
}}""",
    rf"vloada_half{_LANES}": """\
__device__ inline float{1} {0}(size_t at, const half *from)
{{
    const ushort{1} bits = ((const ushort{1} *)from)[at];
    return vload_half{1}(0, bits.lane);
}}""",
    rf"vstore_half{_LANES}_rte": """\
template <int N> __device__ void {0}(Vector<float, N> values, size_t at, half *to)
{{
    EACH_LANE vstore_half_rte(values[i], at * N + i, to);
}}""",
    rf"vstorea_half{_LANES}_rte": """\
__device__ inline void {0}(float{1} values, size_t at, half *to)
{{
    ushort{1} bits;
    vstore_half{1}_rte(values, 0, bits.lane);
    ((ushort{1} *)to)[at] = bits;
}}""",
}


def _saturating(name: str, type_: str) -> str:
    """The limits are compared as the argument's type. As floats they round outward, which keeps the comparisons right.

    As an unsigned number a negative limit would be large, so the sign is tested first.
    """
    bits, is_signed = _RANGES[type_]
    low, high = (f"(-{2 ** (bits - 1) - 1} - 1)", 2 ** (bits - 1) - 1) if is_signed else ("0", f"{2**bits - 1}u")
    return f"""\
template <class T> __device__ {_SCALARS[type_]} {name}(T x)
{{
    return x != x ? 0 : x < 0 && x <= {low} ? {low} : x >= {high} ? {high} : ({_SCALARS[type_]})x;
}}"""


def _definition(name: str) -> str | None:
    if match := re.fullmatch(_TYPE + _LANES, name):
        return f"typedef Vector<{_SCALARS[match[1]]}, {match[2]}> {name};"
    if match := re.fullmatch(rf"convert_{_TYPE}_sat", name):
        return _saturating(name, match[1])
    for pattern, text in _FAMILIES.items():
        if match := re.fullmatch(pattern, name):
            group, scalar = _SCALARS.get(match[1], match[1]), re.sub(r"\d+", "", name)
            return text.format(name, group, scalar=scalar, unrounded=name.removesuffix("_rte"))
    return _LANE_BY_LANE.get(name) or _OTHERS.get(name)


class Words:
    """The definitions of those of the names that are OpenCL's, each after the ones that it needs."""

    def __init__(self, names: Iterable[str]) -> None:
        self._seen: set[str] = set()
        self._defined: dict[str, str] = {}
        for name in sorted(names, key=lambda name: (not re.fullmatch(VECTOR_TYPE, name), name)):
            self._define(name)
        self.has_vectors = "Vector" in self._seen

    def _define(self, name: str) -> None:
        if name in self._seen:
            return
        self._seen.add(name)
        if text := _definition(name):
            for needed in sorted(names_in(text)):
                self._define(needed)
            self._defined[name] = text

    @property
    def definitions(self) -> list[str]:
        extended = _LANE_BY_LANE if self.has_vectors else {}
        return [text + f"\nLANE_BY_LANE({name})" * (name in extended) for name, text in self._defined.items()]
