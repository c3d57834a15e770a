## A scalar is two 8-bit values less their zero point, each widened to 16 bits. For x86.
<%! from kernelwright.gen.dialects.simd import x86_register %>
<% reg = x86_register(target) %>

INLINE vec multiply_add(vec sum, vec inputs, vec weights) {
    % if target.has("avx512vnni"):
        __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights));
        return sum;
    % elif target.has("avx2"):
        /* One statement, or the compiler would compute all products before adding any, and run out of registers. */
        vec products;
        __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+${reg}"(sum), "=&${reg}"(products) : "${reg}"(inputs), "${reg}"(weights));
        return sum;
    % else:
        __asm__("pmaddwd %1, %0" : "+x"(inputs) : "x"(weights));
        return sum + inputs;
    % endif
}

INLINE scalar padding_scalar(int zero) { (void)zero; return 0; }

INLINE vec load_channels(const element *from, int zero) {
    typedef element bytes __attribute__((vector_size(2 * LANES)));
    typedef int16_t shorts __attribute__((vector_size(4 * LANES)));
    bytes raw;
    memcpy(&raw, from, sizeof raw);
    return (vec)(__builtin_convertvector(raw, shorts) - (int16_t)zero);
}

INLINE vec load_pixels(const element *from, int slot, int zero) {
    return ((vec)(load_${problem.dtype}(from, LANES) - zero) & 0xffff) << 16 * slot;
}
