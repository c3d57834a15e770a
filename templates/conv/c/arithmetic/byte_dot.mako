## A scalar is four bytes, for the dot product instructions of VNNI and Arm. Inputs keep their zero point, since
## subtracting it would overflow a byte; start/compensated.mako takes it out of the sums.
<%namespace name="vnni" file="vnni.mako"/>
<%namespace name="by_lane" file="by_lane.mako"/>
<%namespace name="matrices" file="matrices.mako"/>

% if target.has("neon"):
    ${_on_arm("udot" if problem.weight_dtype == "u8" else "sdot")}
% else:
    /* The instruction takes unsigned inputs. Flipping the top bit converts the others. */
    enum { FLIP = (element)-1 > 0 ? 0 : 0x80 };
    ${vnni.multiply_add("vpdpbusd")}

    /* It takes signed weights, so the zero point of unsigned ones moves too. */
    enum { WEIGHT_FLIP = ${"0x80" if problem.weight_dtype == "u8" else 0} };
    INLINE scalar zero_weights(int zero) { return ((zero ^ WEIGHT_FLIP) & 0xff) * 0x01010101u; }
% endif

INLINE scalar padding_scalar(int zero) { return ((zero ^ FLIP) & 0xff) * 0x01010101u; }
INLINE vec load_channels(const element *from, int zero) { (void)zero; return (vec)load(from) ^ FLIP * 0x01010101u; }

INLINE vec load_pixels(const element *from, int slot, int zero) {
    (void)zero;
    return ((vec)(load_${problem.dtype}(from, LANES) ^ FLIP) & 0xff) << 8 * slot;
}

<%def name="_on_arm(instruction)">
/* The instruction takes inputs that are signed if the weights are. Flipping the top bit converts the others. */
enum { FLIP = ${0 if problem.dtype == problem.weight_dtype else "0x80"} };
INLINE scalar zero_weights(int zero) { return (zero & 0xff) * 0x01010101u; }
INLINE vec multiply_add(vec sum, vec inputs, vec weights) {
    __asm__("${instruction} %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(inputs), "w"(weights));
    return sum;
}
% if schedule.arithmetic.steps == "matrix":
    ${matrices.functions("smmla %0.4s, %1.16b, %2.16b")}
% elif not schedule.arithmetic.broadcasts:
    % for lane in range(4):
        ${by_lane.function(lane, f"{instruction} %0.4s, %1.16b, %2.4b[{lane}]")}
    % endfor
% endif
</%def>
