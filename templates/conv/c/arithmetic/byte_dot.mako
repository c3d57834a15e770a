## A scalar is four bytes, for the dot product instructions of VNNI and Arm. Inputs keep their zero point, since
## subtracting it would overflow a byte; start/compensated.mako takes it out of the sums.
<%namespace name="by_lane" file="by_lane.mako"/>

% if target.has("neon"):
    ${_on_arm("udot" if problem.weight_dtype == "u8" else "sdot")}
% else:
    /* The instruction takes unsigned inputs. Flipping the top bit converts the others. */
    enum { FLIP = (element)-1 > 0 ? 0 : 0x80 };
    INLINE vec multiply_add(vec sum, vec inputs, vec weights) {
        __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights));
        return sum;
    }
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
INLINE scalar four_times(int byte) { return (byte & 0xff) * 0x01010101u; }
INLINE vec multiply_add(vec sum, vec inputs, vec weights) {
    __asm__("${instruction} %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(inputs), "w"(weights));
    return sum;
}
% if schedule.arithmetic.steps == "matrix":
    ${_matrices()}
% elif not schedule.arithmetic.broadcasts:
    % for lane in range(4):
        ${by_lane.function(lane, f"{instruction} %0.4s, %1.16b, %2.4b[{lane}]")}
    % endfor
% endif
</%def>

<%def name="_matrices()">
/* Adds a block of 2 x 2 sums. Each half of `inputs` is 8 bytes of a row, and each half of `weights` of a column. */
INLINE vec multiply_matrices(vec block, vec inputs, vec weights) {
    __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(block) : "w"(inputs), "w"(weights));
    return block;
}

/* The low or the high halves of two vectors. */
INLINE vec join_halves(vec a, vec b, int high) {
    typedef uint64_t halves __attribute__((vector_size(16)));
    const halves first = (halves)a, second = (halves)b;
    return (vec)(high ? SHUFFLE(halves, first, second, 1, 3) : SHUFFLE(halves, first, second, 0, 2));
}

/* Interleaves two rows, so that each column's eight bytes lie together. */
INLINE void arrange_weights(scalar *rows, int columns) {
    scalar plain[2][${schedule.nr}];
    memcpy(plain, rows, sizeof plain);
    for (int j = 0; j < 2 * columns; j++) rows[j] = plain[j % 2][j / 2];
}
</%def>
