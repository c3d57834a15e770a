## The types that every C convolution computes in. gen/conv/c/arithmetic.py explains scalars.
##
## The file under arithmetic/ that the schedule chose then defines:
##   multiply_add(sum, inputs, weights)    sum + inputs * weights, added up over the channels within each lane
##   multiply_lane<i>(sum, vector, lanes)  on Arm, in its place or beside it; see arithmetic/by_lane.mako
##   arrange_weights(rows, NR)             if its instructions need that: reorders `depth_unit` rows of a panel
##   padding_scalar(zero)                  the scalar that stands for a real 0, given the input's zero point
##   load_channels(from, zero)             a vector of one pixel's adjacent channels
##   load_pixels(from, slot, zero)         one channel of LANES adjacent pixels, placed as each scalar's channel `slot`
<%namespace name="vector" file="/dialects/c/vector.mako"/>

<%def name="vocabulary()">
${vector.basics(schedule.lanes)}
${vector.elements(problem.dtype, schedule.lanes)}
${vector.transposition(schedule.lanes)}

#define NOINLINE static __attribute__((noinline))
enum { CACHE_LINE = 64 };

/* An `element` is what x and y hold. A `scalar` is what one 32-bit lane holds, and a `vec` is LANES scalars. */
typedef ${dialect.type(problem.dtype)} element;
typedef ${dialect.type(schedule.arithmetic.dtype)} scalar${" __attribute__((aligned(1)))" * schedule.unaligned_inputs};
enum { LANE_CHANNELS = ${schedule.arithmetic.lane_channels} }; /* input channels in a scalar */
% if problem.quantized:
    typedef vuint vec;
    #define INPUT_ZERO_POINT quant[0]
    #define WEIGHT_ZERO_POINT quant[1]
% else:
    typedef vfloat vec;
    enum { INPUT_ZERO_POINT = 0, WEIGHT_ZERO_POINT = 0 };
% endif

INLINE vec load_vec(const scalar *from) { return (vec)load(from); }
INLINE void store_vec(scalar *to, vec v) { store(to, (vfloat)v); }
% if schedule.arithmetic.name == "bf16_pairs":
    ## An unoptimized build would really subtract, and change a pair that reads as a subnormal or a NaN.
    INLINE vec broadcast(scalar value) { return (vec)splat_int(((vint)(vec){value})[0]); }
% else:
    INLINE vec broadcast(scalar value) { return value - (vec){0}; }
% endif

<%include file="arithmetic/${schedule.arithmetic.name}.mako"/>
</%def>
