/* What the two benchmarks share: their options, the clocks and the report. */
#ifndef KW_BENCH_TIMING_H
#define KW_BENCH_TIMING_H

#ifdef _WIN32
#include <profileapi.h>
#else
#include <time.h>
#endif

#include "../check/support.h"

enum { WARM_UP_RUNS = 2 };

static int runs = 20, threads;
static bool on_cpu = KW_HAS_CPU, on_opencl = KW_HAS_OPENCL, on_cuda = KW_HAS_CUDA;

#define COMMON_OPTIONS "[--device cpu|opencl|cuda] [--threads N] [--runs N]"

static inline int parse_count(const char *option, const char *text, int most) {
    char *end;
    const long long count = strtoll(text, &end, 10);
    if (!*end && count >= 1 && count <= most) return (int)count;
    fprintf(stderr, "%s must be a number from 1 to %d, not '%s'\n", option, most, text);
    exit(1);
}

/* False if the option is none of COMMON_OPTIONS. */
static inline bool take_common_option(const char *option, const char *value) {
    if (!strcmp(option, "--runs")) {
        runs = parse_count(option, value, 100000);
    } else if (!strcmp(option, "--threads")) {
        threads = parse_count(option, value, 1024);
    } else if (!strcmp(option, "--device")) {
        on_cpu = KW_HAS_CPU && !strcmp(value, "cpu");
        on_opencl = KW_HAS_OPENCL && !strcmp(value, "opencl");
        on_cuda = KW_HAS_CUDA && !strcmp(value, "cuda");
        require(on_cpu || on_opencl || on_cuda,
                "--device must be cpu, opencl or cuda, and the library must have been exported for it");
    } else {
        return false;
    }
    return true;
}

/* ---- Clocks, in milliseconds ---- */

static inline double now(void) {
#ifdef _WIN32
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks), QueryPerformanceFrequency(&per_second);
    return 1e3 * (double)ticks.QuadPart / (double)per_second.QuadPart;
#else
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return 1e3 * (double)time.tv_sec + 1e-6 * (double)time.tv_nsec;
#endif
}

#if KW_HAS_OPENCL
/* On OpenCL a kernel's time is the device's own, from an event for each launch. Waiting for a kernel would add the
 * driver's round trip, which on a phone is longer than many kernels. */
static struct timed_launch {
    cl_event event;
    double *time;
} *timed_launches;
static size_t timed_launch_count;
static double *launch_account; /* gets the times of the launches that are enqueued now; NULL for none */
static __typeof__(clEnqueueNDRangeKernel) drivers_enqueue;

static inline cl_int KW_CL_CALL enqueue_timed(cl_command_queue to, cl_kernel kernel, cl_uint dimensions,
                                              const size_t *offset, const size_t *grid, const size_t *local,
                                              cl_uint wait_count, const void *waits, void *event) {
    if (launch_account) {
        timed_launches = realloc(timed_launches, (timed_launch_count + 1) * sizeof *timed_launches);
        require(timed_launches, "out of memory");
        timed_launches[timed_launch_count].time = launch_account;
        event = &timed_launches[timed_launch_count++].event;
    }
    return drivers_enqueue(to, kernel, dimensions, offset, grid, local, wait_count, waits, event);
}

/* Waits for the queue, and adds each launch's time to its account. */
static inline void finish(void) {
    require(!clFinish(queue), "the OpenCL device failed");
    for (size_t i = 0; i < timed_launch_count; i++) {
        const cl_event event = timed_launches[i].event;
        cl_ulong start = 0, end = 0;
        require(!clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL) &&
                    !clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL),
                "the OpenCL driver gives no times");
        *timed_launches[i].time += 1e-6 * (double)(end - start);
        clReleaseEvent(event);
    }
    timed_launch_count = 0, launch_account = NULL;
}

/* False on a machine without OpenCL, unless nothing else was to be timed. */
static inline bool open_timed_queue(void) {
    open_queue(CL_QUEUE_PROFILING_ENABLE);
    require(queue || on_cpu || on_cuda, "nothing was timed");
    /* The name is a member of the library's table of functions, so the library's launches now pass through ours. */
    drivers_enqueue = clEnqueueNDRangeKernel;
    clEnqueueNDRangeKernel = enqueue_timed;
    return queue;
}
#endif

#if KW_HAS_CUDA
/* On CUDA a time is the GPU's own too, between two events. */
static void *events[2];

static inline bool open_timed_gpu(void) {
    const bool found = open_gpu();
    require(found || on_cpu || on_opencl, "nothing was timed");
    if (found) require(!gpu.EventCreate(&events[0], 0) && !gpu.EventCreate(&events[1], 0), "the CUDA device failed");
    return found;
}

static inline void start_gpu_clock(double *time) { *time = 0, gpu.EventRecord(events[0], NULL); }

static inline void stop_gpu_clock(double *time) {
    float elapsed = 0;
    require(!gpu.EventRecord(events[1], NULL) && !gpu.EventSynchronize(events[1]) &&
                !gpu.EventElapsedTime(&elapsed, events[0], events[1]),
            "the CUDA device failed");
    *time = elapsed;
}
#endif

/* ---- The report ---- */

/* Room for `count` series of times, all 0. A series has one for each run. */
static inline double *new_times(size_t count) {
    double *times = calloc(count * (size_t)runs, sizeof *times);
    require(times, "out of memory");
    return times;
}

static inline int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline void print_heading(const char *device) {
    printf("On %s, over %d runs:\n%10s %10s\n", device, runs, "median ms", "best ms");
}

/* Sorts the series. `variant` may be NULL. */
static inline void print_row(double *times, const char *name, const kw_variant *variant) {
    qsort(times, (size_t)runs, sizeof *times, ascending);
    printf("%10.4f %10.4f  ", (times[(runs - 1) / 2] + times[runs / 2]) / 2, times[0]);
    print_name(name);
    if (variant) printf("  [%s, %s: %s]", variant->profile, variant->origin, variant->parameters);
    putchar('\n');
    fflush(stdout);
}

#endif
