/* OpenCL in the runner. The tuner decides what to ask the driver and what the answers mean. */
#include <stdlib.h>
#include <string.h>

#include "opencl_loader.h"
#include "runner.h"

/* OpenCL's constants, whose headers a cross compiler may lack. */
enum {
    OUT_OF_HOST_MEMORY = -6,
    MEM_READ_WRITE = 1,
    MEM_READ_ONLY = 4,
    RGBA = 0x10B5,
    MEM_OBJECT_IMAGE2D = 0x10F1,
    PROGRAM_BINARY_SIZES = 0x1165,
    PROGRAM_BINARIES = 0x1166,
    PROGRAM_BUILD_LOG = 0x1183,
    KERNEL_WORK_GROUP_SIZE = 0x11B0,
    KERNEL_LOCAL_MEM_SIZE = 0x11B2,
    BUFFER_CREATE_TYPE_REGION = 0x1220,
};
static const cl_ulong DEVICE_TYPE_ALL = 0xFFFFFFFF;

enum { MOST_LISTED = 32 };

static struct opencl cl;
static cl_platform_id platforms[MOST_LISTED];
static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
static uint64_t flush_period; /* launches between flushes; 0 for none */

static void check(cl_int error, const char *doing) {
    if (error) fail("OpenCL failed while %s: error %d", doing, (int)error);
}

/* ---- Devices ---- */

static cl_uint find_platforms(void) {
    cl_uint count = 0;
    if (!load_opencl(&cl))
        fail("no OpenCL library loads; install the GPU's driver, or name its library with "
             "--remote-prefix 'env KERNELWRIGHT_OPENCL_LIBRARY=PATH'");
    return cl.GetPlatformIDs(MOST_LISTED, platforms, &count) ? 0 : count < MOST_LISTED ? count : MOST_LISTED;
}

static cl_uint find_devices(cl_platform_id platform, cl_device_id *devices) {
    cl_uint count = 0;
    if (cl.GetDeviceIDs(platform, DEVICE_TYPE_ALL, MOST_LISTED, devices, &count)) return 0;
    return count < MOST_LISTED ? count : MOST_LISTED;
}

static cl_int query(cl_platform_id platform, cl_device_id of, cl_uint name, size_t room, void *to, size_t *bytes) {
    return of ? cl.GetDeviceInfo(of, name, room, to, bytes) : cl.GetPlatformInfo(platform, name, room, to, bytes);
}

/* A blob for each name, of the device or else of the platform. It is empty if the driver does not know the name. */
static void add_answers(cl_platform_id platform, cl_device_id of, const cl_uint *names, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t bytes = 0;
        if (query(platform, of, names[i], 0, NULL, &bytes)) bytes = 0;
        char *answer = allocate(bytes);
        if (bytes && query(platform, of, names[i], bytes, answer, NULL)) bytes = 0;
        add_word(bytes);
        add_bytes(answer, bytes);
        free(answer);
    }
}

/* For each platform: its answers, its count of devices, and each device's answers. */
void list_opencl(void) {
    size_t platform_bytes, device_bytes;
    cl_uint *of_platforms = (cl_uint *)next_blob(&platform_bytes), *of_devices = (cl_uint *)next_blob(&device_bytes);
    for (cl_uint i = 0, count = find_platforms(); i < count; i++) {
        cl_device_id devices[MOST_LISTED];
        const cl_uint device_count = find_devices(platforms[i], devices);
        add_answers(platforms[i], NULL, of_platforms, platform_bytes / sizeof(cl_uint));
        add_word(device_count);
        for (cl_uint j = 0; j < device_count; j++)
            add_answers(platforms[i], devices[j], of_devices, device_bytes / sizeof(cl_uint));
    }
    free(of_platforms), free(of_devices);
    reply("ok");
}

/* ---- Programs ---- */

static void release_program(void *program) { cl.ReleaseProgram(program); }

static void release_kernel(void *kernel) { cl.ReleaseKernel(kernel); }

static void add_build_log(cl_program program) {
    size_t bytes = 0;
    cl.GetProgramBuildInfo(program, device, PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = allocate(bytes + 1);
    if (!cl.GetProgramBuildInfo(program, device, PROGRAM_BUILD_LOG, bytes, log, NULL)) add_text(log);
    free(log);
}

void build_program(void) {
    const uint64_t id = next_word(), is_binary = next_word();
    size_t bytes;
    char *flags = next_blob(NULL), *content = next_blob(&bytes);
    const unsigned char *binary = (unsigned char *)content;
    cl_int error;
    const cl_program program = is_binary
                                   ? cl.CreateProgramWithBinary(context, 1, &device, &bytes, &binary, NULL, &error)
                                   : cl.CreateProgramWithSource(context, 1, (const char **)&content, &bytes, &error);
    if (!error) {
        own(id, program, release_program);
        if ((error = cl.BuildProgram(program, 1, &device, flags, NULL, NULL))) add_build_log(program);
    }
    if (error == OUT_OF_HOST_MEMORY) check(error, "building a kernel");
    free(flags), free(content);
    reply(error ? "build" : "ok");
}

void read_binary(void) {
    const cl_program program = next_object();
    size_t bytes = 0;
    check(cl.GetProgramInfo(program, PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL), "reading a binary");
    char *binary = allocate(bytes);
    check(cl.GetProgramInfo(program, PROGRAM_BINARIES, sizeof binary, &binary, NULL), "reading a binary");
    add_bytes(binary, bytes);
    free(binary);
    reply("ok");
}

/* The work items that a built function allows in a group, and the local memory that it uses. */
void read_limits(void) {
    const cl_program program = next_object();
    char *name = next_blob(NULL);
    cl_int error;
    const cl_kernel kernel = cl.CreateKernel(program, name, &error);
    if (error) {
        if (error == OUT_OF_HOST_MEMORY) check(error, "creating a kernel");
        add_text("the source has no usable kernel "), add_text(name);
    } else {
        size_t items = 0;
        cl_ulong bytes = 0;
        check(cl.GetKernelWorkGroupInfo(kernel, device, KERNEL_WORK_GROUP_SIZE, sizeof items, &items, NULL), name);
        check(cl.GetKernelWorkGroupInfo(kernel, device, KERNEL_LOCAL_MEM_SIZE, sizeof bytes, &bytes, NULL), name);
        add_word(items), add_word(bytes);
        cl.ReleaseKernel(kernel);
    }
    free(name);
    reply(error ? "build" : "ok");
}

/* ---- Memory ---- */

static void *opencl_allocate(size_t bytes) {
    cl_int error;
    const cl_mem memory = cl.CreateBuffer(context, MEM_READ_WRITE, bytes, NULL, &error);
    check(error, "allocating an array");
    return memory;
}

static void opencl_free(void *memory) { cl.ReleaseMemObject(memory); }

static void opencl_write(void *memory, size_t offset, size_t bytes, const void *from) {
    check(cl.EnqueueWriteBuffer(queue, memory, true, offset, bytes, from, 0, NULL, NULL), "copying to the device");
}

static void opencl_read(void *memory, size_t offset, size_t bytes, void *to) {
    check(cl.EnqueueReadBuffer(queue, memory, true, offset, bytes, to, 0, NULL, NULL), "running a kernel");
}

/* ---- Sequences ---- */

/* As in opencl.py. */
enum argument { VALUE, BUFFER, PART_OF_BUFFER, IMAGE, LOCAL_MEMORY };

struct launch {
    cl_kernel kernel;
    size_t axes, runs; /* each run has its number as the offset on the last axis */
    size_t grid[3], local[3];
};

struct launches {
    size_t count;
    struct launch *each;
};

static cl_mem next_image_over(cl_mem buffer) {
    const cl_uint format[] = {RGBA, next_word()};
    struct {
        cl_uint type;
        size_t width, height, depth, array_size, row_pitch, slice_pitch;
        cl_uint levels, samples;
        cl_mem buffer;
    } description = {.type = MEM_OBJECT_IMAGE2D, .buffer = buffer}; /* a cl_image_desc */
    description.width = next_word(), description.height = next_word(), description.row_pitch = next_word();
    cl_int error;
    const cl_mem image = cl.CreateImage(context, MEM_READ_ONLY, format, &description, NULL, &error);
    check(error, "creating an image");
    return image;
}

static void set_argument(uint64_t id, cl_kernel kernel, cl_uint index) {
    const enum argument kind = next_word();
    if (kind == VALUE) {
        size_t bytes;
        const char *value = own(id, next_blob(&bytes), free);
        check(cl.SetKernelArg(kernel, index, bytes, value), "setting a kernel's arguments");
        return;
    }
    if (kind == LOCAL_MEMORY) {
        check(cl.SetKernelArg(kernel, index, next_word(), NULL), "setting a kernel's arguments");
        return;
    }
    cl_mem memory = next_object();
    if (kind == IMAGE) memory = own(id, next_image_over(memory), opencl_free);
    if (kind == PART_OF_BUFFER) {
        const size_t start = next_word(), region[] = {start, next_word()};
        cl_int error;
        memory = cl.CreateSubBuffer(memory, 0, BUFFER_CREATE_TYPE_REGION, region, &error);
        check(error, "making a sub-buffer");
        own(id, memory, opencl_free);
    }
    check(cl.SetKernelArg(kernel, index, sizeof memory, &memory), "setting a kernel's arguments");
}

/* A step is its program and its launches. A launch is its function, its arguments, its runs and its grid. */
static void *opencl_record(uint64_t id, size_t step_count) {
    struct launches *steps = allocate(step_count * sizeof *steps);
    for (struct launches *step = steps; step < steps + step_count; step++) {
        const cl_program program = next_object();
        step->count = next_word();
        step->each = own(id, allocate(step->count * sizeof *step->each), free);
        for (struct launch *launch = step->each; launch < step->each + step->count; launch++) {
            cl_int error;
            launch->kernel = cl.CreateKernel(program, own(id, next_blob(NULL), free), &error);
            check(error, "creating a kernel");
            own(id, launch->kernel, release_kernel);
            for (cl_uint i = 0, count = next_word(); i < count; i++) set_argument(id, launch->kernel, i);
            launch->runs = next_word();
            launch->axes = next_word();
            for (size_t i = 0; i < launch->axes; i++) launch->grid[i] = next_word(), launch->local[i] = next_word();
        }
    }
    return steps;
}

static void opencl_launch(void *steps, size_t first, size_t count) {
    uint64_t launched = 0;
    for (const struct launches *step = (struct launches *)steps + first; count--; step++)
        for (const struct launch *launch = step->each; launch < step->each + step->count; launch++) {
            const size_t *local = launch->local[0] ? launch->local : NULL;
            for (size_t start[3] = {0}, *run = &start[launch->axes - 1]; *run < launch->runs; ++*run) {
                check(cl.EnqueueNDRangeKernel(queue, launch->kernel, launch->axes, *run ? start : NULL, launch->grid,
                                              local, 0, NULL, NULL),
                      "launching a kernel");
                if (flush_period && ++launched % flush_period == 0) check(cl.Flush(queue), "flushing the queue");
            }
        }
}

static void opencl_finish(void) { check(cl.Finish(queue), "running a kernel"); }

void open_opencl(void) {
    static const struct backend opencl = {opencl_allocate, opencl_free,   opencl_write, opencl_read,
                                          opencl_record,   opencl_launch, opencl_finish};
    const uint64_t platform = next_word(), index = next_word();
    flush_period = next_word();
    cl_device_id devices[MOST_LISTED];
    if (platform >= find_platforms() || index >= find_devices(platforms[platform], devices))
        fail("the OpenCL device is no longer there");
    cl_int error;
    device = devices[index];
    context = cl.CreateContext(NULL, 1, &device, NULL, NULL, &error);
    check(error, "opening the device");
    queue = cl.CreateCommandQueue(context, device, 0, &error);
    check(error, "opening the device");
    backend = &opencl;
}
