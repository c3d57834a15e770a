## The epilogue turns sums into outputs. It adds the bias, and applies a formula of floats or requantizes.
## `epilogue` names the tensors that it uses, y among them. The macro EPILOGUE passes them all on.
<%! from kernelwright.gen.dialects.simd import alternating_lanes, listed, x86_register %>
<%namespace name="vector" file="/dialects/c/vector.mako"/>
<%namespace name="math" file="/dialects/c/functions.mako"/>

## Needs PER_CHANNEL, which output.mako defines for the output's layout.
<%def name="functions()">
% for dtype in schedule.other_dtypes:
    ${vector.elements(dtype, schedule.lanes)}
% endfor
typedef ${dialect.type(schedule.output_dtype)} output_element;
#define EPILOGUE_PARAMETERS ${", ".join(dialect.parameters(epilogue, ["y"]))}
#define EPILOGUE ${", ".join(epilogue)}

/* Residuals are the epilogue's other inputs. Earlier layers wrote them, so they have probably left the cache. */
INLINE void prefetch_residuals(EPILOGUE_PARAMETERS, ptrdiff_t at) {
    ${listed(epilogue, "(void){}")}, (void)at;
    % for name in problem.epilogue.other_inputs:
        __builtin_prefetch((const void *)((uintptr_t)${name} + sizeof *${name} * at), 0, 2);
    % endfor
}
% if problem.requantizes:
    ${_requantization(x86_register(target))}
% else:
    ${_formula(dialect.vectors(schedule.lanes))}
% endif
</%def>

<%def name="_formula(vectors)">
<% code = vectors.formula(problem.epilogue, problem.epilogue_dtypes) %>
## A prologue has declared the functions already.
% if code.calls_functions and not problem.input_formula:
    ${math.functions()}
% endif

typedef ${dialect.vectors_for(schedule.lanes, schedule.output_dtype).type} results;

/* The `count` outputs from y[at] on, given their sums. */
INLINE results apply_epilogue(EPILOGUE_PARAMETERS, ptrdiff_t at, int channel, vec sums, int count) {
    ${_steps(vectors, code)}
    return ${code.result};
}
% if schedule.narrowing:

    /* The same up to the steps that write_four() does itself. */
    INLINE ${"vfloat" if schedule.narrowing.rounds else "vint"} before_narrowing(
        EPILOGUE_PARAMETERS, ptrdiff_t at, int channel, vec sums, int count) {
        ${_steps(vectors, code)}
        (void)${code.result};
        return ${vectors.variable(schedule.narrowing.value)};
    }
% endif
</%def>

<%def name="_steps(vectors, code)">
(void)y, (void)at, (void)count;
% if problem.quantized:
    (void)quant;
    const vfloat ${vectors.variable("input0")} =
        __builtin_convertvector((vint)sums, vfloat) * PER_CHANNEL(scale) + PER_CHANNEL(bias);
% else:
    const vfloat ${vectors.variable("input0")} = sums + PER_CHANNEL(bias);
% endif
% for name, dtype in zip(problem.epilogue.other_inputs, problem.epilogue_dtypes[1:]):
    <% held = dialect.vectors_for(schedule.lanes, dtype) %>
    const ${held.type} ${held.variable(name)} = load_${dtype}(${name} + at, count);
% endfor
% for name in problem.epilogue.constants:
    const vfloat ${vectors.variable(name)} = PER_CHANNEL(${name});
% endfor
% for statement in code.statements:
    ${statement}
% endfor
</%def>

<%def name="_requantization(reg)">
INLINE vint clamp_int(vint v, vint low, vint high) {
    % if target.has("avx2"):
        __asm__("vpmaxsd %1, %0, %0\n\tvpminsd %2, %0, %0" : "+&${reg}"(v) : "${reg}"(low), "${reg}"(high));
        return v;
    % elif target.has("neon"):
        __asm__("smax %0.4s, %0.4s, %1.4s\n\tsmin %0.4s, %0.4s, %2.4s" : "+&w"(v) : "w"(low), "w"(high));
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
    % elif target.has("neon32"):
        __asm__("vqrdmulh.s32 %q0, %q0, %q1" : "+w"(v) : "w"(multiplier));
        return v;
    % elif target.has("avx2"):
        typedef uint64_t vlong __attribute__((vector_size(sizeof v)));
        vlong even, odd;
        __asm__("vpmuldq %2, %1, %0" : "=${reg}"(even) : "${reg}"(v), "${reg}"(multiplier));
        __asm__("vpmuldq %2, %1, %0" : "=${reg}"(odd) : "${reg}"((vlong)v >> 32), "${reg}"((vlong)multiplier >> 32));
        even = (even + (1 << 30)) >> 31, odd = (odd + (1 << 30)) << 1;
        return SHUFFLE(vint, (vint)even, (vint)odd, ${listed(alternating_lanes(schedule.lanes))});
    % else:
        for (int i = 0; i < LANES; i++) v[i] = (int32_t)(((int64_t)v[i] * multiplier[i] + (1 << 30)) >> 31);
        return v;
    % endif
}

/* v * multiplier * 2^(exponent - 31), rounded twice as the reference does. */
INLINE vint rescale(vint v, vint multiplier, vint exponent) {
    const vint left = exponent & (exponent > 0), right = left - exponent;

    /* The limit keeps the left shift from overflowing. A value that it changes would saturate the output anyway. */
    const vint limit = splat_int(INT32_MAX) >> left;
    const vint high = multiply_high((vint)((vuint)clamp_int(v, ~limit, limit) << (vuint)left), multiplier);

    /* The right shift rounds halves away from zero. */
    const vint negative = high >> 31;
    const vuint half = (vuint)splat_int(1) << (vuint)right >> 1;
    return ((vint)(((vuint)((high ^ negative) - negative) + half) >> (vuint)right) ^ negative) - negative;
}

typedef vint results;

/* The outputs for these sums: rescaled, moved to the output's zero point, and clamped to the activation's range. */
INLINE results apply_epilogue(EPILOGUE_PARAMETERS, ptrdiff_t at, int channel, vec sums, int count) {
    (void)y, (void)at, (void)count;
    const vint scaled = rescale(
        (vint)(sums + (vuint)PER_CHANNEL(bias)), PER_CHANNEL(multiplier), PER_CHANNEL(exponent));
    const int zero = quant[2], low = quant[3], high = quant[4];
    return clamp_int(scaled, splat_int(low - zero), splat_int(high - zero)) + zero;
}
</%def>
