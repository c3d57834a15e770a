/* The library's own threads, on POSIX or Windows, for a build with KW_THREAD_POOL in place of OpenMP.
 *
 * The pool does one job at a time. A caller that finds it busy works alone. Workers stay until the process ends.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* for sched_getaffinity */
#endif
#include <stdint.h>
#include <stdlib.h>

#include "sequence.h"

#ifdef KW_THREAD_POOL
#include <stdatomic.h>

/* A worker yields this often before it sleeps, so that it is awake for a network's next layer. */
enum { YIELDS = 1000, STACK_BYTES = 4 << 20 };

static struct pool {
    atomic_bool busy;
    atomic_uint round; /* odd while a job is open to workers */
    atomic_int working, sleeping;
    /* These belong to the caller that has set `busy`. Workers read the last three while its job is open. */
    int started, threads;
    void (*work)(const void *job, int thread);
    const void *job;
} pool;

static void serve(int thread);

/* ---- The system's part ---- */

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

static SRWLOCK mutex = SRWLOCK_INIT;
static CONDITION_VARIABLE opened = CONDITION_VARIABLE_INIT;

static void lock(void) { AcquireSRWLockExclusive(&mutex); }
static void unlock(void) { ReleaseSRWLockExclusive(&mutex); }
static void sleep_until_woken(void) { SleepConditionVariableSRW(&opened, &mutex, INFINITE, 0); }
static void wake_all(void) { WakeAllConditionVariable(&opened); }
static void yield(void) { SwitchToThread(); }

static DWORD WINAPI worker(void *thread) {
    serve((int)(intptr_t)thread);
    return 0;
}

static bool start_worker(intptr_t thread) {
    HANDLE handle = CreateThread(NULL, STACK_BYTES, worker, (void *)thread, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return handle && CloseHandle(handle);
}

static int processor_count(void) {
    SYSTEM_INFO info;
    GetSystemInfo(&info);
    return (int)info.dwNumberOfProcessors;
}
#else
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t opened = PTHREAD_COND_INITIALIZER;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }
static void sleep_until_woken(void) { pthread_cond_wait(&opened, &mutex); }
static void wake_all(void) { pthread_cond_broadcast(&opened); }
static void yield(void) { sched_yield(); }

static void *worker(void *thread) {
    serve((int)(intptr_t)thread);
    return NULL;
}

/* A forked child has none of the workers, and starts its own. */
static void reset(void) {
    pool = (struct pool){0};
    pthread_mutex_init(&mutex, NULL);
    pthread_cond_init(&opened, NULL);
}

static bool start_worker(intptr_t thread) {
    static bool resets_at_fork;
    pthread_attr_t attributes;
    pthread_t handle;
    if (!resets_at_fork) resets_at_fork = !pthread_atfork(NULL, NULL, reset);
    if (pthread_attr_init(&attributes)) return false;
    pthread_attr_setstacksize(&attributes, STACK_BYTES); /* musl's default is 128 kB */
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    const bool started = !pthread_create(&handle, &attributes, worker, (void *)thread);
    pthread_attr_destroy(&attributes);
    return started;
}

static int processor_count(void) {
#ifdef __linux__
    cpu_set_t allowed;
    if (!sched_getaffinity(0, sizeof allowed, &allowed)) return CPU_COUNT(&allowed);
#endif
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}
#endif

/* ---- The pool ---- */

static unsigned wait_for_round_after(unsigned seen) {
    for (int i = 0; i < YIELDS && pool.round == seen; i++) yield();
    if (pool.round == seen) {
        lock();
        pool.sleeping++;
        while (pool.round == seen) sleep_until_woken();
        pool.sleeping--;
        unlock();
    }
    return pool.round;
}

static void serve(int thread) {
    for (unsigned round = 0;;) {
        if ((round = wait_for_round_after(round)) % 2 == 0) continue;
        /* Either the caller sees this count and waits, or this thread sees that the job has closed. */
        pool.working++;
        if (pool.round == round && thread < pool.threads) pool.work(pool.job, thread);
        pool.working--;
    }
}

void kw_pool_run(void (*work)(const void *job, int thread), const void *job, int threads) {
    if (atomic_exchange(&pool.busy, true)) {
        work(job, 0);
        return;
    }
    while (pool.started + 1 < threads && start_worker(pool.started + 1)) pool.started++;
    pool.work = work, pool.job = job, pool.threads = threads;
    pool.round++;
    if (pool.sleeping) {
        lock();
        wake_all();
        unlock();
    }
    work(job, 0);
    pool.round++;
    while (pool.working) yield();
    pool.busy = false;
}

int kw_pool_default_threads(void) {
    const char *wanted = getenv("OMP_NUM_THREADS");
    const int count = wanted && atoi(wanted) > 0 ? atoi(wanted) : processor_count();
    return count > 0 ? count : 1;
}
#endif
