## A scalar is one float. Narrower floats are widened as they are loaded.
<%! from kernelwright.gen.dialects.simd import x86_register %>
<%namespace name="by_lane" file="by_lane.mako"/>
<% reg = x86_register(target) %>

INLINE vec multiply_add(vec sum, vec inputs, vec weights) {
    % if target.has("fma"):
        /* Left to choose among the instruction's three forms, GCC moves sums between registers and spills some. */
        __asm__("vfmadd231ps %2, %1, %0" : "+${reg}"(sum) : "${reg}"(inputs), "${reg}"(weights));
        return sum;
    % elif target.has("neon32"):
        __asm__("${"vfma" if target.has("vfpv4") else "vmla"}.f32 %q0, %q1, %q2"
            : "+w"(sum) : "w"(inputs), "w"(weights));
        return sum;
    % else:
        return sum + inputs * weights;
    % endif
}
% if not schedule.arithmetic.broadcasts:
    % for lane in range(4):
        % if target.has("neon"):
            ${by_lane.function(lane, f"fmla %0.4s, %1.4s, %2.s[{lane}]")}
        % else:
            ## The fused instruction has no such form. %e and %f name a register's low and high half.
            ${by_lane.function(lane, f"vmla.f32 %q0, %q1, %{'ef'[lane // 2]}2[{lane % 2}]", "t")}
        % endif
    % endfor
% endif

INLINE scalar padding_scalar(int zero) { (void)zero; return 0; }
INLINE vec load_channels(const element *from, int zero) { (void)zero; return load_${problem.dtype}(from, LANES); }
INLINE vec load_pixels(const element *from, int slot, int zero) { (void)slot; return load_channels(from, zero); }
