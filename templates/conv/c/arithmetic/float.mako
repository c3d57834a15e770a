## A scalar is one float. Narrower floats are widened as they are loaded.
<%! from kernelwright.gen.dialects.simd import x86_register %>
<% reg = x86_register(target) %>

INLINE vec multiply_add(vec sum, vec inputs, vec weights) {
    % if target.has("fma"):
        /* Left to choose among the instruction's three forms, GCC moves sums between registers and spills some. */
        __asm__("vfmadd231ps %2, %1, %0" : "+${reg}"(sum) : "${reg}"(inputs), "${reg}"(weights));
        return sum;
    % else:
        return sum + inputs * weights;
    % endif
}

INLINE scalar padding_scalar(int zero) { (void)zero; return 0; }
INLINE vec load_channels(const element *from, int zero) { (void)zero; return load_${problem.dtype}(from, LANES); }
INLINE vec load_pixels(const element *from, int slot, int zero) { (void)slot; return load_channels(from, zero); }
