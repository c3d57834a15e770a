## Arm's f16 arithmetic. A scalar of the inputs or the weights is two f16 values in the bits of a float, which is only
## ever copied. A register holds the sums of eight output channels, and widens into two vectors of real floats.
<%namespace name="by_lane" file="by_lane.mako"/>

% for lane in range(8):
    ${by_lane.function(lane, f"fmla %0.8h, %1.8h, %2.h[{lane}]", "x")}
% endfor
INLINE vec widen_low(vec halves) { return widen_f16((raw_f16)halves); }
INLINE vec widen_high(vec halves) { vec v; __asm__("fcvtl2 %0.4s, %1.8h" : "=w"(v) : "w"(halves)); return v; }

/* Splits a row's pairs: the weights of its first input channel come before all those of its second. */
INLINE void arrange_weights(scalar *row, int columns) {
    element pairs[${schedule.nr}][2], *split = (element *)row;
    memcpy(pairs, row, sizeof pairs);
    for (int j = 0; j < columns; j++) split[j] = pairs[j][0], split[columns + j] = pairs[j][1];
}

<%include file="pair_loads.mako"/>
