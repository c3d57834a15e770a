## Arm's multiply-adds by a lane. multiply_lane<i>(sum, vector, scalars) adds `vector` times lane i of `scalars`.
## They are volatile, so that they stay in the template's order: GCC would move all loads to the front, and spill.

## In `instruction`, the operands are numbered in that order. Some can take `scalars` only from the first registers.
<%def name="function(lane, instruction, constraint='w')">
INLINE vec multiply_lane${lane}(vec sum, vec vector, vec scalars) {
    __asm__ volatile("${instruction}" : "+w"(sum) : "w"(vector), "${constraint}"(scalars));
    return sum;
}
</%def>
