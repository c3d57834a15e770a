/* The runner: the small program that builds, checks and times kernels on a board, as a tuner on another machine asks.
 *
 * Requests come on standard input. Each is its number and then its arguments: 64-bit little-endian words, and blobs,
 * which are a length and that many bytes. A reply is a line "MARK KIND LENGTH" and that many bytes. Only a request
 * that has a result gets one, so that few wait for the network. The tuner numbers the objects that it has made here.
 */
#ifndef KW_RUNNER_H
#define KW_RUNNER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The mark and the requests' order are as in connection.py. */
#define MARK "@kernelwright@"
enum request {
    READ_FILE, RELEASE, ALLOCATE, WRITE, READ, FILL, COPY, COMPARE, RECORD, LAUNCH, TIME, FINISH,
    OPEN_CPU, LOAD_LIBRARY,
    LIST_OPENCL, OPEN_OPENCL, BUILD_PROGRAM, READ_BINARY, READ_LIMITS,
};

/* What the requests for memory and for sequences do on the device that is open. */
struct backend {
    void *(*allocate)(size_t bytes);
    void (*free)(void *memory);
    void (*write)(void *memory, size_t offset, size_t bytes, const void *from);
    void (*read)(void *memory, size_t offset, size_t bytes, void *to);
    /* Reads the steps from the request. Whatever they need is owned by the object `id`. */
    void *(*record)(uint64_t id, size_t step_count);
    void (*launch)(void *steps, size_t first, size_t count);
    void (*finish)(void);
};

extern const struct backend *backend;
extern const char *folder; /* for temporary files. The shell that started the runner removes it */

uint64_t next_word(void);
/* Memory for free(), with a zero after the blob. `bytes` may be NULL. */
char *next_blob(size_t *bytes);
/* The object whose number is the next word. */
void *next_object(void);

/* Makes `value` a part of an object, to be released with it, and returns it. The last part stands for the object. */
void *own(uint64_t id, void *value, void (*release)(void *));
/* Zeroed memory for free(). */
void *allocate(size_t bytes);

/* Appends to the next reply. */
void add_bytes(const void *data, size_t bytes);
void add_word(uint64_t word);
void add_text(const char *text);
/* "ok", or "build" with the reason why a kernel was refused. */
void reply(const char *kind);
/* Replies with a "device" error, and exits. */
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);

void open_cpu(void), load_library(void);
void list_opencl(void), open_opencl(void), build_program(void), read_binary(void), read_limits(void);

#endif
