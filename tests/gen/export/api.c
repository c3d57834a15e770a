/* The CPU interface as a caller meets it. Linked with --wrap, so that allocations can be counted and refused. */
#undef NDEBUG
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "kw_kernels.h"

static long allocations, refuse_from = -1;

static int refused(void) {
    const long number = __atomic_fetch_add(&allocations, 1, __ATOMIC_RELAXED);
    return refuse_from >= 0 && number >= refuse_from;
}

void *__real_malloc(size_t), *__real_calloc(size_t, size_t);
int __real_posix_memalign(void **, size_t, size_t);
void *__wrap_malloc(size_t bytes) { return refused() ? NULL : __real_malloc(bytes); }
void *__wrap_calloc(size_t count, size_t bytes) { return refused() ? NULL : __real_calloc(count, bytes); }
int __wrap_posix_memalign(void **to, size_t a, size_t bytes) { return refused() ? 12 : __real_posix_memalign(to, a, bytes); }

enum { X = 8 * 5 * 6, Y = 4 * 10 * 12, WEIGHTS = 8 * 4 * 4 * 4, SCRATCH = 1 << 20 };
static float x[X + 1], weights[WEIGHTS];
static const void *inputs[] = {x};
static const kw_operands operands = {.weights = weights};
static const kw_kernel *up;

static void lookups(void) {
    const kw_kernel *found = up;
    assert(kw_find("down", &found) == KW_ERROR_NOT_FOUND && !found);
    assert(kw_find(NULL, &found) == KW_ERROR_ARGUMENT && kw_find("up", NULL) == KW_ERROR_ARGUMENT);
    for (size_t i = 0; i < kw_kernel_count(); i++)
        assert(!kw_find_problem(kw_kernel_at(i)->problem, &found) && found == kw_kernel_at(i));
    assert(!kw_kernel_at(kw_kernel_count()));
    assert(up->inputs[0].bytes == X * sizeof(float) && up->outputs[0].shape[3] == 12 && up->outputs[0].dtype == KW_F32);
    assert(strstr(kw_status_text((kw_status)99), "unknown"));
}

static void refused_plans(void) {
    kw_plan *plan = (kw_plan *)x;
    const kw_kernel *pool;
    assert(!kw_find("pool", &pool));
    assert(kw_create(NULL, &operands, NULL, &plan) == KW_ERROR_ARGUMENT && !plan);
    assert(kw_create(up, NULL, NULL, &plan) == KW_ERROR_ARGUMENT);
    assert(kw_create(up, &operands, NULL, NULL) == KW_ERROR_ARGUMENT);
    assert(kw_create(pool, &operands, NULL, &plan) == KW_ERROR_ARGUMENT);
    assert(kw_create(up, &(kw_operands){.weights = weights, .weights_order = 9}, NULL, &plan) == KW_ERROR_ARGUMENT);
    assert(kw_create(up, &operands, &(kw_options){.threads = -1}, &plan) == KW_ERROR_ARGUMENT);
    assert(kw_create(up, &operands, &(kw_options){.variant = pool->variants}, &plan) == KW_ERROR_ARGUMENT);
    assert(!kw_scratch_bytes(NULL) && !kw_plan_variant(NULL));
    kw_destroy(NULL);

    /* Each allocation fails in its turn, and the leak checker sees what that leaves. */
    kw_status status = KW_ERROR_MEMORY;
    for (refuse_from = 0; status; refuse_from++) {
        allocations = 0;
        status = kw_create(up, &operands, NULL, &plan);
        assert(status ? status == KW_ERROR_MEMORY && !plan : refuse_from > 2);
    }
    refuse_from = -1;
    kw_destroy(plan);
}

struct job {
    const kw_plan *plan;
    float y[Y];
    char scratch[SCRATCH];
};

static void *run_often(void *argument) {
    struct job *job = argument;
    for (int i = 0; i < 50; i++) assert(!kw_run(job->plan, inputs, (void *[]){job->y}, job->scratch, SCRATCH));
    return NULL;
}

static void runs(void) {
    static struct job jobs[3];
    kw_plan *plan;
    assert(!kw_create(up, &operands, &(kw_options){.threads = 3}, &plan));
    const size_t bytes = kw_scratch_bytes(plan);
    char *scratch = malloc(bytes + 1);
    void *outputs[] = {jobs[0].y};
    assert(bytes > 0 && bytes <= SCRATCH);
    assert(kw_run(NULL, inputs, outputs, scratch, bytes) == KW_ERROR_ARGUMENT);
    assert(kw_run(plan, inputs, (void *[]){NULL}, scratch, bytes) == KW_ERROR_ARGUMENT);
    assert(kw_run(plan, (const void *[]){(char *)x + 1}, outputs, scratch, bytes) == KW_ERROR_ARGUMENT);
    assert(kw_run(plan, inputs, outputs, scratch, bytes - 1) == KW_ERROR_SCRATCH);
    assert(kw_run(plan, inputs, outputs, NULL, bytes) == KW_ERROR_SCRATCH);
    assert(kw_run(plan, (const void *[]){jobs[0].y + Y - 1}, outputs, scratch, bytes) == KW_ERROR_OVERLAP);
    assert(kw_run(plan, inputs, outputs, jobs[0].y, bytes) == KW_ERROR_OVERLAP);

    const long before = allocations;
    assert(!kw_run(plan, inputs, outputs, scratch + 1, bytes) && allocations == before && jobs[0].y[50] != 0);
    pthread_t threads[3];
    for (int i = 1; i < 3; i++) jobs[i].plan = plan, assert(!pthread_create(&threads[i], NULL, run_often, &jobs[i]));
    for (int i = 1; i < 3; i++) assert(!pthread_join(threads[i], NULL) && !memcmp(jobs[i].y, jobs[0].y, sizeof jobs->y));
    free(scratch);
    kw_destroy(plan);
}

static void blocks_at_run_time(void) {
    static float y[Y];
    static char scratch[SCRATCH];
    const kw_kernel *kernel;
    kw_plan *plan;
    assert(!kw_find("blocks", &kernel) && !kw_create(kernel, NULL, NULL, &plan));
    assert(!kw_run(plan, (const void *[]){x, (int32_t[]){2, 2}}, (void *[]){y}, scratch, SCRATCH));
    assert(kw_run(plan, (const void *[]){x, (int32_t[]){4, 1}}, (void *[]){y}, scratch, SCRATCH) == KW_ERROR_ARGUMENT);
    kw_destroy(plan);
}

int main(void) {
    for (int i = 0; i < X; i++) x[i] = (float)(i % 7 + 1);
    for (int i = 0; i < WEIGHTS; i++) weights[i] = (float)(i % 5 + 1);
    assert(!kw_find("up", &up));
    lookups();
    refused_plans();
    runs();
    blocks_at_run_time();
    return 0;
}
