## The tensor cores' instructions, for sm_80 and later. A source that defines PTX_PROVIDED brings its own,
## which is how these kernels are tested on other devices.
<%namespace name="v" file="vector.mako"/>

<%def name="mma(name, shape, types)">
<% vector, register = capture(v.sum, 4), "r" if problem.quantized else "f" %>
static inline ${vector} ${name}(uint4 a, uint2 b, ${vector} c)
{
    ${v.sum()} d0, d1, d2, d3;
    __asm__ volatile("mma.sync.aligned.${shape}.row.col.${types} "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"
        : ${", ".join(f'"={register}"(d{i})' for i in range(4))}
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), ${", ".join(f'"{register}"(c.{i})' for i in "xyzw")});
    return (${vector})(d0, d1, d2, d3);
}
</%def>

<%def name="primitives(multiplications)">
#ifndef PTX_PROVIDED
// Starts a copy of 16 bytes. One that is not `wanted` reads nothing and writes zeros.
% for name, level in (("copy_cached", "ca"), ("copy_streamed", "cg")):
static inline void ${name}(__local uint4 *to, __global const void *from, bool wanted)
{
    __asm__ volatile("cp.async.${level}.shared.global [%0], [%1], 16, %2;"
        :: "r"((uint)(size_t)to), "l"((ulong)from), "r"(wanted ? 16 : 0) : "memory");
}

% endfor
static inline void end_batch_of_copies(void) { __asm__ volatile("cp.async.commit_group;" ::: "memory"); }
#define await_batches_but(newest) __asm__ volatile("cp.async.wait_group " #newest ";" ::: "memory")

// Four matrices of 8 rows by 16 bytes. Each work item of the warp names one row, and gets one word of each matrix.
static inline uint4 load_matrices(__local const uint4 *row)
{
    uint a, b, c, d;
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"((uint)(size_t)row) : "memory");
    return (uint4)(a, b, c, d);
}

% if problem.dtype == "f32":
static inline uint round_to_tf32(float value)
{
    uint rounded;
    __asm__("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
    return rounded;
}

static inline uint pair_of_bf16(float low, float high)
{
    uint pair;
    __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
% endif

// c + a * b across the warp, for 16 rows by 8 columns over 32 bytes.
% for name in multiplications:
<%
    a, _, b = name.removeprefix("mma_").replace("i8", "s8").partition("_")
    depth, total = {"tf32": (8, "f32"), "f16": (16, "f32"), "bf16": (16, "f32")}.get(a, (32, "s32"))
%>\
${capture(mma, name, f"m16n8k{depth}", f"{total}.{a}.{b or a}.{total}").lstrip()}
% endfor
#endif
</%def>
