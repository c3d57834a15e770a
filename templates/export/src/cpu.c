/* Plans on the CPU. This file is compiled with no instruction-set flags. */
#include <stdlib.h>
#include <string.h>
#ifdef _OPENMP
#include <omp.h>
#endif
#if defined(__x86_64__)
#include <cpuid.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif
#elif (defined(__aarch64__) || defined(__arm__)) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "internal.h"

enum { MAX_THREADS = 1024 };

struct kw_plan {
    const kw_kernel *kernel;
    const kw_variant *variant;
    const struct code *code;
    int threads;
    size_t scratch_bytes;
    void *held[MAX_BUFFERS]; /* constant and packed buffers */
};

static unsigned processor_features(void) {
    unsigned found = 0;
#if defined(__x86_64__)
    /* These also ask whether the system saves the wide registers. */
    __builtin_cpu_init();
    if (__builtin_cpu_supports("sse2")) found |= HAS_SSE2;
    if (__builtin_cpu_supports("sse4.1")) found |= HAS_SSE4_1;
    if (__builtin_cpu_supports("avx2")) found |= HAS_AVX2;
    if (__builtin_cpu_supports("fma")) found |= HAS_FMA;
    if (__builtin_cpu_supports("avx512f")) found |= HAS_AVX512F;
    if (__builtin_cpu_supports("avx512bw")) found |= HAS_AVX512BW;
    if (__builtin_cpu_supports("avx512dq")) found |= HAS_AVX512DQ;
    if (__builtin_cpu_supports("avx512vl")) found |= HAS_AVX512VL;
    if (__builtin_cpu_supports("avx512vnni")) found |= HAS_AVX512VNNI;
    unsigned a, b, c, d; /* older compilers have no names for the rest */
    if (__get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C)) found |= HAS_F16C;
    if (__get_cpuid_count(7, 0, &a, &b, &c, &d)) {
        if (d & (1 << 22)) found |= HAS_AMX_BF16;
        if (d & (1 << 24)) found |= HAS_AMX_TILE;
        if (d & (1 << 25)) found |= HAS_AMX_INT8;
        if (a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d)) {
            if (a & (1 << 4)) found |= HAS_AVXVNNI;
            if (a & (1 << 5)) found |= HAS_AVX512BF16;
        }
    }
#elif defined(__aarch64__) && defined(__linux__)
    found |= HAS_NEON;
    if (getauxval(AT_HWCAP) & (1 << 20)) found |= HAS_DOTPROD; /* HWCAP_ASIMDDP */
    if (getauxval(AT_HWCAP) & (1 << 10)) found |= HAS_FP16;    /* HWCAP_ASIMDHP */
    if (getauxval(AT_HWCAP2) & (1 << 13)) found |= HAS_I8MM;   /* HWCAP2_I8MM */
    if (getauxval(AT_HWCAP2) & (1 << 14)) found |= HAS_BF16;   /* HWCAP2_BF16 */
#elif defined(__arm__) && defined(__linux__)
    if (getauxval(AT_HWCAP) & (1 << 12)) found |= HAS_NEON32; /* HWCAP_NEON */
    if (getauxval(AT_HWCAP) & (1 << 16)) found |= HAS_VFPV4;  /* HWCAP_VFPv4 */
#elif defined(__aarch64__)
    /* Other systems get what the compiler assumes of them. On macOS, that is an M1. */
    found |= HAS_NEON;
#ifdef __ARM_FEATURE_DOTPROD
    found |= HAS_DOTPROD;
#endif
#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
    found |= HAS_FP16;
#endif
#ifdef __ARM_FEATURE_MATMUL_INT8
    found |= HAS_I8MM;
#endif
#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
    found |= HAS_BF16;
#endif
#endif
    return found;
}

/* Linux lets a process use AMX's tiles only once it has asked. The answer holds for all its threads. */
static bool request_amx(void) {
#if defined(__x86_64__) && defined(__linux__)
    return !syscall(SYS_arch_prctl, 0x1023L /* ARCH_REQ_XCOMP_PERM */, 18L /* XFEATURE_XTILEDATA */);
#else
    return false;
#endif
}

/* A device is nearer if it shares more features with this processor; then if it has fewer others; then by threads. */
static bool is_nearer(const struct device *device, const struct device *best, unsigned present, int threads) {
    const int shared = __builtin_popcount(device->features & present) - __builtin_popcount(best->features & present);
    const int all = __builtin_popcount(device->features) - __builtin_popcount(best->features);
    if (shared || all) return shared ? shared > 0 : all < 0;
    return !device->fallback && cores_apart(device->cores, threads) < cores_apart(best->cores, threads);
}

/* Of the variants that run here, the one for the nearest device. */
static void choose(kw_plan *plan, const kw_variant *wanted) {
    const kw_kernel *kernel = plan->kernel;
    const unsigned present = processor_features();
    const struct device *best = NULL;
    for (size_t i = 0; i < kernel->variant_count; i++) {
        const struct build *build = &kernel->details->builds[i];
        const struct device *device = build->device;
        if (!build->code->run || (build->needs & ~present) || (wanted && wanted != &kernel->variants[i])) continue;
        if (best && !is_nearer(device, best, present, plan->threads)) continue;
        if ((build->needs & HAS_AMX_TILE) && !request_amx()) continue;
        best = device;
        plan->variant = &kernel->variants[i];
        plan->code = build->code;
    }
}

struct kw_step kw_internal_record(const kw_plan *plan, const struct geometry *geometry, void *scratch, void **buffers) {
    const struct code *code = plan->code;
    const uintptr_t start = round_up((uintptr_t)scratch, ALIGNMENT);
    size_t offsets[MAX_BUFFERS];
    lay_out_scratch(code, geometry, plan->threads, ALIGNMENT, offsets);
    for (size_t i = 0; i < code->buffer_count; i++)
        buffers[i] = code->buffers[i].role >= SCRATCH ? (void *)(start + offsets[i]) : plan->held[i];
    buffers[code->buffer_count] = (void *)geometry->extents;
    return (struct kw_step){.run = code->run, .buffers = buffers, .flushes_subnormals = code->flushes_subnormals};
}

const struct code *kw_internal_code(const kw_plan *plan) { return plan->code; }

int kw_internal_threads(const kw_plan *plan) { return plan->threads; }

static void run_alone(struct kw_step step, int threads) {
    kw_run_sequence(&(struct kw_sequence){.steps = &step, .step_count = 1}, NULL, threads);
}

static void do_nothing(void *const *buffers, ptrdiff_t task, int thread) { (void)buffers, (void)task, (void)thread; }

static kw_status set_up(kw_plan *plan, const kw_operands *operands) {
    const kw_kernel *kernel = plan->kernel;
    const struct code *code = plan->code;
    TRY(kw_internal_constants(kernel, operands, plan->held + kernel->input_count + kernel->output_count));
    for (size_t i = 0; i < code->buffer_count; i++)
        if (code->buffers[i].role == PACKED && !(plan->held[i] = kw_internal_allocate(code->geometry.bytes[i])))
            return KW_ERROR_MEMORY;
    size_t offsets[MAX_BUFFERS];
    const size_t needed = lay_out_scratch(code, &code->geometry, plan->threads, ALIGNMENT, offsets);
    plan->scratch_bytes = needed ? needed + ALIGNMENT - 1 : 0;

    void *buffers[MAX_BUFFERS], *scratch = kw_internal_allocate(needed);
    if (!scratch) return KW_ERROR_MEMORY;
    struct kw_step packing = kw_internal_record(plan, &code->geometry, scratch, buffers);
    packing.run = code->setup;
    run_alone(packing, plan->threads);
    kw_internal_free(scratch);
    for (size_t i = 0; i < code->buffer_count; i++) {
        if (code->buffers[i].runs) continue;
        kw_internal_free(plan->held[i]);
        plan->held[i] = NULL;
    }
    /* The threads start now, and not in the first run. */
    kw_parallel_for(do_nothing, buffers, plan->threads, plan->threads);
    return KW_OK;
}

static int thread_count(int wanted) {
#if defined(_OPENMP)
    return wanted ? wanted : omp_get_max_threads();
#elif defined(KW_THREAD_POOL)
    return wanted ? wanted : kw_pool_default_threads();
#else
    return (void)wanted, 1;
#endif
}

kw_status kw_create(const kw_kernel *kernel, const kw_operands *operands, const kw_options *options,
                    kw_plan **result) {
    static const kw_options defaults;
    if (!options) options = &defaults;
    if (result) *result = NULL;
    if (!kernel || !result || !offers(kernel, options->variant)) return KW_ERROR_ARGUMENT;
    if (options->threads < 0 || options->threads > MAX_THREADS) return KW_ERROR_ARGUMENT;
    kw_plan *plan = calloc(1, sizeof *plan);
    if (!plan) return KW_ERROR_MEMORY;
    plan->kernel = kernel;
    plan->threads = thread_count(options->threads);
    if (plan->threads > MAX_THREADS) plan->threads = MAX_THREADS;
    choose(plan, options->variant);
    const kw_status status = plan->code ? set_up(plan, operands) : KW_ERROR_DEVICE;
    if (status)
        kw_destroy(plan);
    else
        *result = plan;
    return status;
}

const kw_variant *kw_plan_variant(const kw_plan *plan) { return plan ? plan->variant : NULL; }

size_t kw_scratch_bytes(const kw_plan *plan) { return plan ? plan->scratch_bytes : 0; }

static bool block_fits(const struct kw_details *details, const void *block) {
    for (size_t i = 0; i < details->block_count; i++)
        if (!memcmp(details->blocks[i], block, sizeof details->blocks[i])) return true;
    return false;
}

kw_status kw_internal_arrays(const kw_kernel *kernel, const void *const *inputs, void *const *outputs, void **arrays) {
    for (size_t i = 0; i < kernel->input_count + kernel->output_count; i++) {
        const kw_tensor *tensor = argument(kernel, i);
        const bool written = i >= kernel->input_count;
        arrays[i] = written ? outputs[i - kernel->input_count] : (void *)inputs[i];
        const uintptr_t start = (uintptr_t)arrays[i];
        if (!start || start % element_bytes(tensor->dtype)) return KW_ERROR_ARGUMENT;
        for (size_t j = 0; written && j < i; j++)
            if (overlap(start, tensor->bytes, (uintptr_t)arrays[j], argument(kernel, j)->bytes))
                return KW_ERROR_OVERLAP;
    }
    return KW_OK;
}

kw_status kw_run(const kw_plan *plan, const void *const *inputs, void *const *outputs, void *scratch,
                 size_t scratch_bytes) {
    if (!plan || !inputs || !outputs) return KW_ERROR_ARGUMENT;
    if (plan->scratch_bytes && (!scratch || scratch_bytes < plan->scratch_bytes)) return KW_ERROR_SCRATCH;
    const kw_kernel *kernel = plan->kernel;

    /* The step is recorded on the stack, so threads may run one plan at the same time. */
    void *buffers[MAX_BUFFERS];
    const struct kw_step step = kw_internal_record(plan, &plan->code->geometry, scratch, buffers);
    TRY(kw_internal_arrays(kernel, inputs, outputs, buffers));
    for (size_t i = 0; i < kernel->input_count + kernel->output_count; i++)
        if (overlap((uintptr_t)buffers[i], argument(kernel, i)->bytes, (uintptr_t)scratch, plan->scratch_bytes))
            return KW_ERROR_OVERLAP;
    if (kernel->details->block_count && !block_fits(kernel->details, inputs[1])) return KW_ERROR_ARGUMENT;
    run_alone(step, plan->threads);
    return KW_OK;
}

void kw_destroy(kw_plan *plan) {
    for (size_t i = 0; plan && i < MAX_BUFFERS; i++) kw_internal_free(plan->held[i]);
    free(plan);
}
