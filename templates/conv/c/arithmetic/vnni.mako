## multiply_add() as one of x86's VNNI instructions. AVX-VNNI has the same ones for 16 registers, in another encoding.

<%def name="multiply_add(instruction)">
% if target.has("avx512vnni"):
    #define DOT(sum, a, b) __asm__("${instruction} %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
% else:
    #ifdef KW_STAND_INS
    #define DOT(sum, a, b) stand_in_${instruction}(&(sum), &(a), &(b), sizeof(sum))
    #else
    #define DOT(sum, a, b) __asm__("%{vex%} ${instruction} %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
    #endif
% endif
INLINE vec multiply_add(vec sum, vec inputs, vec weights) { DOT(sum, inputs, weights); return sum; }
</%def>
