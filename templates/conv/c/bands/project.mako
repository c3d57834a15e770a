## The microkernel of the project stage. `schedule` is its Product.
<%! from kernelwright.gen.expressions import Expr %>
<%namespace name="register_tile" file="../register_tile.mako"/>
/* A register tile is PROJECT_MR positions by PROJECT_NR channels. A position's sums take SUMS_PITCH scalars. */
enum { PROJECT_MR = ${schedule.mr}, PROJECT_NR = ${schedule.nr}, SUMS_PITCH = ${sums_pitch} };

/* Multiplies the filtered chunk of PROJECT_MR positions by one panel. Unless it is the task's first chunk, it adds to
 * the sums that are there. Returns where it stopped prefetching the next chunk. */
NOINLINE uintptr_t project(
    scalar *restrict sums, const scalar *filtered, const scalar *weights, int first, uintptr_t ahead) {
    enum { NR = PROJECT_NR };
    static const scalar zeros[PROJECT_NR] __attribute__((aligned(64))) = {0};
    const scalar *earlier = first ? zeros : sums;
    const ptrdiff_t pitch = first ? 0 : SUMS_PITCH;
    % for m, v in schedule.sums:
        vec sum${m}_${v} = load_vec(${Expr("earlier") + Expr("pitch") * m + v * schedule.lanes});
    % endfor

    ${register_tile.accumulate(row="(&filtered[CHUNK * (ptrdiff_t){m}])")}

    % for m, v in schedule.sums:
        store_vec(${Expr("sums") + (m * sums_pitch + v * schedule.lanes)}, sum${m}_${v});
    % endfor
    return ahead;
}
