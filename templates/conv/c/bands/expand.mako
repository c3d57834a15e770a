## The microkernel of the expand stage. `schedule` is its Product.
<%! from kernelwright.gen.expressions import Expr %>
<%namespace name="register_tile" file="../register_tile.mako"/>
<%namespace name="activation" file="activation.mako"/>
${activation.function("after_expanding", problem.epilogue, schedule.nr)}

/* A pixel's inputs are WINDOW_ROWS rows of WINDOW_DEPTH adjacent scalars. A panel has EXPAND_NR channels. */
enum { WINDOW_ROWS = ${window.rows}, WINDOW_DEPTH = ${window.depth}, EXPAND_NR = ${schedule.nr} };

/* Prefetches the inputs that lie in this address's place in the next band. It is only for reading x in place. */
INLINE void prefetch_below(SIZES_PARAMETER, uintptr_t address) {
    __builtin_prefetch((const void *)(address + sizeof(scalar) * BAND * STEP_Y * IN_WIDTH * WINDOW_DEPTH));
}

/* Expands ${schedule.mr} pixels by one panel, into the ring. Returns where it stopped prefetching the next chunk. */
NOINLINE uintptr_t expand(
    SIZES_PARAMETER, scalar *restrict ring, const int *ring_at, const scalar *inputs, const int *input_at,
    const scalar *panel, uintptr_t ahead) {
    enum { NR = EXPAND_NR, ROW_PITCH = ${pitch} };
    % for m in range(schedule.mr):
        const scalar *position${m} = inputs + input_at[${m}];
        % for line in range(prefetched_lines):
            prefetch_below(SIZES, ${Expr(f"(uintptr_t)position{m}") + 64 * line});
        % endfor
    % endfor

    /* The sums start from the bias. */
    % for m, v in schedule.sums:
        vec sum${m}_${v} = load_vec(${Expr("panel") + v * schedule.lanes});
    % endfor
    const scalar *weights = panel + ${Expr("NR") * (1 + len(problem.epilogue.constants))};
    #pragma GCC unroll 1
    for (ptrdiff_t row = 0; row < WINDOW_ROWS; row++) {
        ${register_tile.accumulate(row="(position{m} + row * ROW_PITCH)")}
    }

    % for m, v in schedule.sums:
        <% at = v * schedule.lanes %>
        store_vec(${Expr(f"ring + ring_at[{m}]") + at}, after_expanding(sum${m}_${v}, ${Expr("panel") + at}));
    % endfor
    return ahead;
}
