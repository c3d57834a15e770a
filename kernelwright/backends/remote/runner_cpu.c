/* C kernels in the runner. They are shared libraries, and so is the runtime of sequence.c and threads.c. */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runner.h"
#include "sequence.h"

static void (*run_sequence)(const struct kw_sequence *sequence, void *const *arrays, int threads);
static int threads;

static void close_library(void *library) { dlclose(library); }

/* dlopen needs a file, which is removed again at once. Each has a new name, since dlopen knows libraries by theirs. */
void load_library(void) {
    static unsigned loaded;
    const uint64_t id = next_word();
    size_t bytes;
    char *content = next_blob(&bytes), path[4096];
    snprintf(path, sizeof path, "%s/%u.so", folder, loaded++);
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(content, 1, bytes, file) != bytes || fclose(file))
        fail("cannot write in %s (%s); free some space there, or name another folder in the board's TMPDIR", folder,
             strerror(errno));
    free(content);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (library)
        own(id, library, close_library);
    else
        add_text(dlerror());
    unlink(path);
    reply(library ? "ok" : "build");
}

static void *cpu_allocate(size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, 64, bytes)) fail("out of memory for an array of %zu bytes", bytes);
    return memory;
}

static void cpu_write(void *memory, size_t offset, size_t bytes, const void *from) {
    memcpy((char *)memory + offset, from, bytes);
}

static void cpu_read(void *memory, size_t offset, size_t bytes, void *to) {
    memcpy(to, (char *)memory + offset, bytes);
}

/* A step is its library, its entry point, its float mode, a place for each buffer, and its extents. */
static void *cpu_record(uint64_t id, size_t step_count) {
    struct kw_step *steps = allocate(step_count * sizeof *steps);
    for (struct kw_step *step = steps; step < steps + step_count; step++) {
        void *library = next_object();
        const char *entry = own(id, next_blob(NULL), free);
        if (!(step->run = (kw_entry *)dlsym(library, entry))) fail("a kernel has no function %s", entry);
        step->flushes_subnormals = next_word();
        const size_t count = next_word();
        step->buffers = own(id, allocate((count + 1) * sizeof(void *)), free);
        for (size_t i = 0; i < count; i++) {
            const uintptr_t memory = (uintptr_t)next_object();
            step->buffers[i] = (void *)(memory + (uintptr_t)next_word());
        }
        step->buffers[count] = own(id, next_blob(NULL), free);
    }
    return steps;
}

static void cpu_launch(void *steps, size_t first, size_t count) {
    run_sequence(&(struct kw_sequence){(struct kw_step *)steps + first, count}, NULL, threads);
}

static void cpu_finish(void) {}

void open_cpu(void) {
    static const struct backend cpu = {cpu_allocate, free, cpu_write, cpu_read, cpu_record, cpu_launch, cpu_finish};
    *(void **)&run_sequence = dlsym(next_object(), "kw_run_sequence");
    threads = next_word();
    backend = &cpu;
}
