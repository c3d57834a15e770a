## What happens to every sum: bias, a formula or requantization, and the store.
<%namespace name="exponential" file="/dialects/c/functions.mako"/>

## emit(EPILOGUE, at, channel, sums, count) writes `count` outputs, at most LANES, from y[at] on. They share
## `channel` if design.planar_output is set, and else run along the channels from it on.
<%def name="emission()">
#define EPILOGUE_PARAMETERS ${", ".join(dialect.parameters(epilogue, ["y"]))}
#define EPILOGUE ${", ".join(epilogue)}

% if design.planar_output:
#define PER_CHANNEL(values) _Generic(*(values), float: splat, default: splat_int)((values)[channel])
% else:
#define PER_CHANNEL(values) _Generic(*(values), float: load, default: load_int)((values) + channel)
% endif

<% vectors = dialect.vectors(design.lanes) %>
<% code = vectors.formula(problem.epilogue) %>
% if problem.quantized:
${_requantization()}
% elif code.calls_functions:
${exponential.functions()}
% endif

/* Asks for the cache line at y[at] of each tensor that `emit` reads. They were written layers ago, and lie far off. */
INLINE void fetch_residuals(EPILOGUE_PARAMETERS, ptrdiff_t at) {
    ${", ".join(f"(void){name}" for name in (*epilogue, "at"))};
% for name in problem.epilogue.other_inputs:
    __builtin_prefetch((const void *)((uintptr_t)${name} + sizeof *y * at), 0, 2);
% endfor
}

INLINE void emit(EPILOGUE_PARAMETERS, ptrdiff_t at, int channel, vword sums, int count) {
% if problem.quantized:
    const vint scaled = rescale((vint)(sums + (vuint)PER_CHANNEL(bias)), PER_CHANNEL(multiplier), PER_CHANNEL(exponent));
    const int zero = quant[2], low = quant[3], high = quant[4];
    const vint result = clamp_int(scaled, splat_int(low - zero), splat_int(high - zero)) + zero;
% else:
    const vfloat ${vectors.variable("input0")} = sums + PER_CHANNEL(bias);
% for name in problem.epilogue.other_inputs:
    const vfloat ${vectors.variable(name)} = load_${problem.dtype}(${name} + at, count);
% endfor
% for name in problem.epilogue.constants:
    const vfloat ${vectors.variable(name)} = PER_CHANNEL(${name});
% endfor
% for statement in code.statements:
    ${statement}
% endfor
    const vfloat result = ${code.result};
% endif
% if design.stream:
    if (count >= LANES && (uintptr_t)(y + at) % sizeof result == 0) {
        stream(y + at, result);
        return;
    }
% endif
    store_${problem.dtype}(y + at, result, count);
}
</%def>

<%def name="_requantization()">
<% register = "v" if target.has("avx512f") else "x" %>
INLINE vint clamp_int(vint v, vint low, vint high) {
% if target.has("avx2"):
    __asm__("vpmaxsd %1, %0, %0\n\tvpminsd %2, %0, %0" : "+&${register}"(v) : "${register}"(low), "${register}"(high));
    return v;
% else:
    return pick_int(v < low, low, pick_int(v > high, high, v));
% endif
}

/* (v * multiplier + 2^30) >> 31, in 64 bits. */
INLINE vint multiply_high(vint v, vint multiplier) {
% if target.has("neon"):
    __asm__("sqrdmulh %0.4s, %0.4s, %1.4s" : "+w"(v) : "w"(multiplier));
    return v;
% elif target.has("avx2"):
    typedef uint64_t vlong __attribute__((vector_size(sizeof v)));
    vlong even, odd;
    __asm__("vpmuldq %2, %1, %0" : "=${register}"(even) : "${register}"(v), "${register}"(multiplier));
    __asm__("vpmuldq %2, %1, %0" : "=${register}"(odd) : "${register}"((vlong)v >> 32), "${register}"((vlong)multiplier >> 32));
    even = (even + (1 << 30)) >> 31, odd = (odd + (1 << 30)) << 1;
    return SHUFFLE(vint, (vint)even, (vint)odd, ${", ".join(str(i + i % 2 * design.lanes) for i in range(design.lanes))});
% else:
    for (int i = 0; i < LANES; i++) v[i] = (int32_t)(((int64_t)v[i] * multiplier[i] + (1 << 30)) >> 31);
    return v;
% endif
}

/* v * multiplier * 2^(exponent - 31), rounded twice as the reference does. */
INLINE vint rescale(vint v, vint multiplier, vint exponent) {
    const vint left = exponent & (exponent > 0), right = left - exponent;
    /* Whatever this limit changes lies far outside the range of a byte before and after. */
    const vint limit = splat_int(INT32_MAX) >> left;
    const vint high = multiply_high((vint)((vuint)clamp_int(v, ~limit, limit) << (vuint)left), multiplier);
    const vint negative = high >> 31;
    const vuint half = (vuint)splat_int(1) << (vuint)right >> 1;
    return ((vint)(((vuint)((high ^ negative) - negative) + half) >> (vuint)right) ^ negative) - negative;
}
</%def>
