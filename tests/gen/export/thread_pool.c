/* Two callers give the pool many short jobs with changing numbers of threads. Then a job must reach every worker: when
 * they are awake, when they sleep, and in a forked child. */
#undef NDEBUG
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sequence.h"

enum { TASKS = 7, THREADS = 4, JOBS = 500 };

static void count(void *const *buffers, ptrdiff_t task, int thread) {
    assert(thread < *(int *)buffers[1]);
    ((int *)buffers[0])[task]++;
    if (!task) sched_yield();
}

static void *call(void *unused) {
    int counts[TASKS] = {0};
    for (int job = 1; job <= JOBS; job++) {
        int threads = 1 + job % THREADS;
        kw_parallel_for(count, (void *[]){counts, &threads}, TASKS, threads);
        for (int task = 0; task < TASKS; task++) assert(counts[task] == job);
    }
    return unused;
}

static void wait_for_all(void *const *buffers, ptrdiff_t task, int thread) {
    atomic_int *arrived = buffers[0];
    (void)task, *arrived |= 1 << thread;
    while (*arrived != (1 << THREADS) - 1) sched_yield();
}

static void meet(void) {
    atomic_int arrived = 0;
    kw_parallel_for(wait_for_all, (void *[]){&arrived}, THREADS, THREADS);
}

int main(void) {
    pthread_t other;
    int status;
    alarm(100);
    assert(!pthread_create(&other, NULL, call, NULL) && !call(NULL) && !pthread_join(other, NULL));
    meet(), usleep(200000), meet();
    if (!fork()) alarm(100), meet(), _exit(0);
    assert(wait(&status) > 0 && !status);
    return kw_pool_default_threads();
}
