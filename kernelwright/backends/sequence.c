/* The loop over a recorded sequence of kernels. */
#include "sequence.h"

void KW_ENTRY(run_sequence)(const struct kw_sequence *sequence, void *const *arrays, int threads) {
    for (size_t i = 0; i < sequence->step_count; i++) {
        const struct kw_step *step = &sequence->steps[i];
        for (size_t j = 0; j < step->binding_count; j++)
            step->buffers[step->bindings[j].buffer] = arrays[step->bindings[j].array];
        kw_parallel *parallel = step->flushes_subnormals ? KW_ENTRY(parallel_for_flushing) : KW_ENTRY(parallel_for);
        step->run(step->buffers, parallel, threads);
    }
}
