/* The runner's requests and replies, its objects, and its life: it ends with its connection. */
#include <errno.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "runner.h"

#if defined(__aarch64__)
#define ARCHITECTURE "aarch64"
#elif defined(__arm__)
#define ARCHITECTURE "arm"
#elif defined(__x86_64__)
#define ARCHITECTURE "x86_64"
#else
#define ARCHITECTURE "other"
#endif

enum { CHUNK_BYTES = 1 << 18, SILENT_MINUTES = 70 /* no request may take an hour */ };

const struct backend *backend;
const char *folder;

/* ---- Requests and replies ---- */

static FILE *replies;
static char *pending;
static size_t pending_bytes;

static void receive(void *to, size_t bytes) {
    if (fread(to, 1, bytes, stdin) != bytes) _exit(0);
}

uint64_t next_word(void) {
    uint64_t word;
    receive(&word, sizeof word);
    return word;
}

char *next_blob(size_t *bytes) {
    const size_t length = next_word();
    char *blob = allocate(length + 1);
    receive(blob, length);
    if (bytes) *bytes = length;
    return blob;
}

void add_bytes(const void *data, size_t bytes) {
    char *grown = realloc(pending, pending_bytes + bytes + 1);
    if (!grown) fail("out of memory");
    pending = grown;
    memcpy(pending + pending_bytes, data, bytes);
    pending_bytes += bytes;
}

void add_word(uint64_t word) { add_bytes(&word, sizeof word); }

void add_text(const char *text) { add_bytes(text, strlen(text)); }

static void send_reply(const char *kind, const char *data, size_t bytes) {
    fprintf(replies, MARK " %s %zu\n", kind, bytes);
    if (bytes) fwrite(data, 1, bytes, replies);
    if (fflush(replies)) _exit(0);
}

void reply(const char *kind) {
    send_reply(kind, pending, pending_bytes);
    pending_bytes = 0;
}

void fail(const char *format, ...) {
    char message[1000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    send_reply("device", message, strlen(message));
    _exit(1);
}

/* ---- Objects ---- */

struct part {
    void *value;
    void (*release)(void *);
    struct part *earlier;
};

static struct part **objects;
static size_t object_count;

void *allocate(size_t bytes) {
    void *memory = calloc(bytes ? bytes : 1, 1);
    if (!memory) fail("out of memory");
    return memory;
}

static struct part **slot(uint64_t id) {
    if (id >= object_count) {
        const size_t count = 2 * id + 64;
        if (!(objects = realloc(objects, count * sizeof *objects))) fail("out of memory");
        while (object_count < count) objects[object_count++] = NULL;
    }
    return &objects[id];
}

void *own(uint64_t id, void *value, void (*release)(void *)) {
    struct part *part = allocate(sizeof *part);
    *part = (struct part){value, release, *slot(id)};
    *slot(id) = part;
    return value;
}

void *next_object(void) {
    const struct part *part = *slot(next_word());
    return part ? part->value : NULL;
}

static void release_object(void) {
    for (struct part **last = slot(next_word()), *part; (part = *last); free(part)) {
        *last = part->earlier;
        part->release(part->value);
    }
}

/* ---- The board ---- */

/* Linux lets a process use AMX's tiles only once it has asked. */
static int request_amx(void) {
#ifdef __x86_64__
    return !syscall(SYS_arch_prctl, 0x1023L /* ARCH_REQ_XCOMP_PERM */, 18L /* XFEATURE_XTILEDATA */);
#else
    return 0;
#endif
}

/* The first reply, which no request asks for. */
static void describe_board(void) {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores)) fail("cannot list the cores: %s", strerror(errno));
    char text[100];
    const unsigned long long memory = (unsigned long long)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    snprintf(text, sizeof text, ARCHITECTURE " %lu %lu %d %llu", getauxval(AT_HWCAP), getauxval(AT_HWCAP2),
             request_amx(), memory);
    add_text(text);
    for (int core = 0; core < CPU_SETSIZE; core++) {
        snprintf(text, sizeof text, " %d", core);
        if (CPU_ISSET(core, &cores)) add_text(text);
    }
    reply("ok");
}

static void read_file(void) {
    char *path = next_blob(NULL), text[4096];
    FILE *file = fopen(path, "r");
    for (size_t bytes; file && (bytes = fread(text, 1, sizeof text, file));) add_bytes(text, bytes);
    if (file) fclose(file);
    free(path);
    reply("ok");
}

/* ---- Memory ---- */

/* The device's memory passes through these, so that only the reply to a READ is a second copy of a whole array. */
static union chunk {
    int8_t i8[CHUNK_BYTES];
    uint8_t u8[CHUNK_BYTES];
    uint16_t f16[CHUNK_BYTES / 2];
    float f32[CHUNK_BYTES / 4];
    double f64[CHUNK_BYTES / 8];
} chunk, other_chunk;

struct place {
    void *memory;
    size_t offset;
};

static struct place next_place(void) {
    void *memory = next_object();
    return (struct place){memory, next_word()};
}

static size_t chunk_at(size_t done, size_t bytes) { return bytes - done < CHUNK_BYTES ? bytes - done : CHUNK_BYTES; }

static void allocate_memory(void) {
    const uint64_t id = next_word(), bytes = next_word();
    if (bytes > SIZE_MAX / 2) fail("out of memory: a 32-bit program cannot hold an array of this size");
    own(id, backend->allocate(bytes ? bytes : 1), backend->free);
}

static void write_memory(void) {
    const struct place to = next_place();
    for (size_t bytes = next_word(), done = 0, part; (part = chunk_at(done, bytes)); done += part) {
        receive(&chunk, part);
        backend->write(to.memory, to.offset + done, part, &chunk);
    }
}

static void read_memory(void) {
    const struct place from = next_place();
    for (size_t bytes = next_word(), done = 0, part; (part = chunk_at(done, bytes)); done += part) {
        backend->read(from.memory, from.offset + done, part, &chunk);
        add_bytes(&chunk, part);
    }
    reply("ok");
}

/* Repeats the eight bytes of a word. */
static void fill_memory(void) {
    const struct place to = next_place();
    const uint64_t pattern = next_word(), bytes = next_word();
    for (size_t i = 0; i < chunk_at(0, bytes); i += sizeof pattern) memcpy(chunk.u8 + i, &pattern, sizeof pattern);
    for (size_t done = 0, part; (part = chunk_at(done, bytes)); done += part)
        backend->write(to.memory, to.offset + done, part, &chunk);
}

static void copy_memory(void) {
    const struct place to = next_place(), from = next_place();
    for (size_t bytes = next_word(), done = 0, part; (part = chunk_at(done, bytes)); done += part) {
        backend->read(from.memory, from.offset + done, part, &chunk);
        backend->write(to.memory, to.offset + done, part, &chunk);
    }
}

/* ---- Comparing ---- */

/* How the bytes of two arrays are read, as in device.py. BITS only asks whether they are the same. */
enum element { BITS, I8, U8, F16, F32, F64, BF16 };

static inline double from_half(uint16_t half) {
    const union { uint32_t bits; float value; } scaled = {(uint32_t)(half & 0x7fff) << 13};
    if ((half & 0x7fff) > 0x7c00) return NAN;
    const double size = (half & 0x7fff) == 0x7c00 ? INFINITY : scaled.value * 0x1p112;
    return half & 0x8000 ? -size : size;
}

static inline double value_at(const union chunk *values, enum element element, size_t i) {
    if (element == F32) return values->f32[i];
    if (element == F16) return from_half(values->f16[i]);
    if (element == BF16) return (union { uint32_t bits; float value; }){(uint32_t)values->f16[i] << 16}.value;
    return element == F64 ? values->f64[i] : element == I8 ? values->i8[i] : values->u8[i];
}

/* Replies with a Deviation of backends/device.py. An infinity or a NaN that differs makes its error one too. */
static void compare_memory(void) {
    static const size_t element_bytes[] = {[BITS] = 1, [I8] = 1, [U8] = 1, [F16] = 2, [BF16] = 2, [F32] = 4, [F64] = 8};
    const struct place got = next_place(), expected = next_place();
    const enum element element = next_word();
    double largest = 0, squared_errors = 0, squared_values = 0;
    for (size_t bytes = next_word(), done = 0, part; (part = chunk_at(done, bytes)); done += part) {
        backend->read(got.memory, got.offset + done, part, &chunk);
        backend->read(expected.memory, expected.offset + done, part, &other_chunk);
        if (element == BITS && memcmp(&chunk, &other_chunk, part)) largest = squared_errors = INFINITY;
        for (size_t i = 0; element != BITS && i < part / element_bytes[element]; i++) {
            const double a = value_at(&chunk, element, i), b = value_at(&other_chunk, element, i), error = fabs(a - b);
            if (!isfinite(b) && (a == b || (isnan(a) && isnan(b)))) continue;
            if (error > largest) largest = error;
            squared_errors += error * error;
            squared_values += b * b;
        }
    }
    add_bytes((const double[]){largest, sqrt(squared_errors), sqrt(squared_values)}, 3 * sizeof(double));
    reply("ok");
}

/* ---- Sequences ---- */

static void record_steps(void) {
    const uint64_t id = next_word();
    own(id, backend->record(id, next_word()), free);
}

static void launch_steps(void) {
    void *steps = next_object();
    const size_t first = next_word(), count = next_word();
    backend->launch(steps, first, count);
}

static uint64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static void time_steps(void) {
    void *steps = next_object();
    const size_t first = next_word(), count = next_word(), repeats = next_word();
    backend->finish();
    const uint64_t start = nanoseconds();
    for (size_t i = 0; i < repeats; i++) backend->launch(steps, first, count);
    backend->finish();
    add_word(nanoseconds() - start);
    reply("ok");
}

static void finish_steps(void) {
    backend->finish();
    reply("ok");
}

/* ---- The runner's life ---- */

static int silent_minutes;

/* Ends the runner, even inside a kernel that hangs, once the connection has closed or has long been silent. */
static void *watch_connection(void *unused) {
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLRDHUP};
    while (poll(&input, 1, 60000) <= 0 && __atomic_add_fetch(&silent_minutes, 1, __ATOMIC_RELAXED) < SILENT_MINUTES) {}
    _exit(0);
    return unused;
}

int main(int argc, char **argv) {
    static void (*const handlers[])(void) = {
        [READ_FILE] = read_file,         [RELEASE] = release_object,    [ALLOCATE] = allocate_memory,
        [WRITE] = write_memory,          [READ] = read_memory,          [FILL] = fill_memory,
        [COPY] = copy_memory,            [COMPARE] = compare_memory,    [RECORD] = record_steps,
        [LAUNCH] = launch_steps,         [TIME] = time_steps,           [FINISH] = finish_steps,
        [OPEN_CPU] = open_cpu,           [LOAD_LIBRARY] = load_library, [LIST_OPENCL] = list_opencl,
        [OPEN_OPENCL] = open_opencl,     [BUILD_PROGRAM] = build_program,
        [READ_BINARY] = read_binary,     [READ_LIMITS] = read_limits,
    };
    /* What kernels and drivers print goes to standard error, and so stays out of the replies. */
    if (argc != 2 || !(replies = fdopen(dup(STDOUT_FILENO), "w")) || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) return 2;
    folder = argv[1];
    pthread_t watcher;
    if (pthread_create(&watcher, NULL, watch_connection, NULL)) fail("cannot start a thread");
    describe_board();
    while (true) {
        const uint64_t request = next_word();
        if (request >= sizeof handlers / sizeof *handlers) fail("the connection has garbled a request");
        __atomic_store_n(&silent_minutes, 0, __ATOMIC_RELAXED);
        handlers[request]();
    }
}
