## What a kernel with open sizes begins with. See gen/extents.py.
<%! from kernelwright.gen.extents import DECLARATION %>
${DECLARATION}
#define SIZES_PARAMETER const extents extent __attribute__((unused))
#define SIZES extent

/* Division by one of them, as a multiplication. The dividend is from 0 to 2^31 - 1. */
<% product = dialect.multiply_high("2u * (unsigned)(x)", "(unsigned)(multiplier)") %>\
#define QUOTIENT(x, multiplier, shift) ((int)(${product} >> (shift)))
#define REMAINDER(x, divisor, multiplier, shift) ((int)(x) - QUOTIENT(x, multiplier, shift) * (divisor))
