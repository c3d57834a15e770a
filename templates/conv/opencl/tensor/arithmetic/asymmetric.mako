## 8-bit data whose weights have a zero point too. That adds the term -weight_zero * sum(x) to each sum, which depends
## on the row. One more mma for each row, with weights that are all 1, computes sum(x).
<%inherit file="quantized.mako"/>

<%def name="start_sums()" filter="trim">
int4 input_sums[MMAS_DOWN] = {0};
${parent.start_sums()}
</%def>

<%def name="multiply_row()" filter="trim">
input_sums[i] = ${mma.function}(a[i], (uint2)0x01010101, input_sums[i]);
${parent.multiply_row()}
</%def>

<%def name="finished(accumulator)">${accumulator} - input_sums[i] * quant[WEIGHT_ZERO]</%def>
