## Loads and stores of `lanes` elements. In registers they are sums: int for 8-bit data, otherwise float.
## A pointer must be a multiple of `lanes` elements into its buffer.

<%def name="suffix(lanes)">${lanes if lanes > 1 else ""}</%def>
<%def name="sum(lanes=1)">${"int" if problem.quantized else "float"}${suffix(lanes)}</%def>
<%def name="lane(vector, lanes, index)">${vector}${f".s{index:x}" if lanes > 1 else ""}</%def>
<%def name="gather(elements, lanes=0)">${f"({capture(sum, lanes or len(elements))})({', '.join(elements)})" if len(elements) > 1 else elements[0]}</%def>
<%def name="multiply_add(a, b, c)">${f"mad24({a}, {b}, {c})" if problem.quantized else f"{a} * {b} + {c}"}</%def>

## A CPU driver gains little from unrolling what runs once, and takes long to build it.
<%def name="unroll_on_gpu()">#pragma unroll${" 1" if target.has("cpu") else ""}</%def>

## NVIDIA's compiler splits vloadn and vstoren into single elements, as it cannot know their alignment.
<%def name="load_raw(lanes, dtype, pointer)" filter="trim">
% if lanes == 1:
*(${pointer})
% elif target.has("nvidia"):
*(__global const ${dialect.type(dtype)}${lanes} *)(${pointer})
% else:
vload${lanes}(0, ${pointer})
% endif
</%def>

<%def name="load(lanes, dtype, pointer)" filter="trim">
% if dtype in ("f32", "i32"):
${load_raw(lanes, dtype, pointer)}
% elif dtype != "f16":
convert_int${suffix(lanes)}(${load_raw(lanes, dtype, pointer)})
% elif lanes > 1 and target.has("sm_80"):
widen${lanes}(*(__global const uint${suffix(lanes // 2)} *)(${pointer}))
% else:
vload_half${suffix(lanes)}(0, ${pointer})
% endif
</%def>

<%def name="store(lanes, dtype, pointer, value)" filter="trim">
<% converted = value if dtype in ("f32", "i32") else f"convert_{dialect.type(dtype)}{capture(suffix, lanes)}({value})" %>
% if dtype == "f16" and lanes > 1 and target.has("sm_80"):
*(__global uint${suffix(lanes // 2)} *)(${pointer}) = narrow${lanes}(${value});
% elif dtype == "f16":
vstore_half${suffix(lanes)}_rte(${value}, 0, ${pointer});
% elif lanes == 1:
*(${pointer}) = ${converted};
% elif target.has("sm_80") and dtype in ("u8", "i8") and lanes >= 4:
<% words = ", ".join(f"saturate_{dtype}(({value}).s{''.join(f'{i:x}' for i in range(first, first + 4))})" for first in range(0, lanes, 4)) %>\
*(__global uint${suffix(lanes // 4)} *)(${pointer}) = (uint${suffix(lanes // 4)})(${words});
% elif target.has("nvidia"):
*(__global ${dialect.type(dtype)}${lanes} *)(${pointer}) = ${converted};
% else:
vstore${lanes}(${converted}, 0, ${pointer});
% endif
</%def>

<%def name="helpers()">
% if problem.dtype == "f16" and target.has("sm_80"):
// Halves travel in pairs, so that a load or a store is one instruction.
#ifndef PTX_PROVIDED
static inline float2 widen2(uint pair)
{
    float low, high;
    __asm__("{.reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}" : "=f"(low), "=f"(high) : "r"(pair));
    return (float2)(low, high);
}

static inline uint narrow2(float2 values)
{
    uint pair;
    __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(values.y), "f"(values.x));
    return pair;
}
#endif
% for lanes in (4, 8):
static inline float${lanes} widen${lanes}(uint${lanes // 2} pairs) { return (float${lanes})(widen${lanes // 2}(pairs.lo), widen${lanes // 2}(pairs.hi)); }
static inline uint${lanes // 2} narrow${lanes}(float${lanes} values) { return (uint${lanes // 2})(narrow${lanes // 2}(values.lo), narrow${lanes // 2}(values.hi)); }
% endfor
% endif
</%def>
