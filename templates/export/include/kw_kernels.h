/* Tuned kernels. Each has one shape; only a whole model may have sizes that are given at run time.
 *
 * Find a kernel, create a plan (which packs the weights once), ask for its scratch size, run it any number of
 * times, destroy it. No function aborts or prints.
 * Start each struct that you fill from zero: later releases may add members.
 */
#ifndef KW_KERNELS_H
#define KW_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#include "kw_contents.h"

#if KW_HAS_OPENCL
#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
/* The library loads OpenCL at run time. Only a program that calls OpenCL itself needs the headers. */
#if defined(__APPLE__) && __has_include(<OpenCL/cl.h>)
#include <OpenCL/cl.h>
#elif __has_include(<CL/cl.h>)
#include <CL/cl.h>
#else
typedef int32_t cl_int;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif
#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

/* These numbers stay the same in later releases. */
typedef enum kw_status {
    KW_OK = 0,                   /* no error */
    KW_ERROR_ARGUMENT = 1,       /* an argument is missing, misaligned, too small or out of range */
    KW_ERROR_NOT_FOUND = 2,      /* no exported kernel has that name or problem */
    KW_ERROR_QUANTIZATION = 3,   /* a scale or a zero point is missing or out of range */
    KW_ERROR_MEMORY = 4,         /* out of memory */
    KW_ERROR_SCRATCH = 5,        /* the scratch memory is missing or too small */
    KW_ERROR_OVERLAP = 6,        /* an output or the scratch memory overlaps another array */
    KW_ERROR_DEVICE = 7,         /* this device cannot run the kernel's variants, or the one asked for */
    KW_ERROR_BUILD = 8,          /* the OpenCL driver could not build the kernel */
    KW_ERROR_OPENCL = 9,         /* an OpenCL call failed */
    KW_ERROR_WEIGHTS = 10,       /* the model's weights file is missing, damaged or for another network */
    KW_ERROR_SHAPE = 11,         /* the model cannot take inputs of these shapes */
    KW_ERROR_NO_SHAPE = 12,      /* the model has open sizes, and needs a reshape before its first run */
    KW_ERROR_CUDA = 13,          /* a CUDA call failed */
} kw_status;

const char *kw_status_text(kw_status status);

/* ---- Kernels ---- */

/* A dense array. Its shape is in the order of its layout. */
typedef struct kw_tensor {
    const char *name;
    kw_dtype dtype;
    size_t rank;
    const size_t *shape;
    size_t bytes;
} kw_tensor;

/* A kernel's code for one kind of device. */
typedef struct kw_variant {
    const char *language;   /* "c", "opencl" or "cuda" */
    const char *profile;    /* the instruction set or class of device, such as "avx2" */
    const char *device;     /* what it was chosen for */
    const char *origin;     /* "tuned", "nearest", "similar" or "default" */
    const char *parameters; /* the algorithm and its parameters */
} kw_variant;

typedef struct kw_kernel {
    const char *name;
    const char *problem; /* as kw_find_problem takes it */
    size_t input_count, output_count, constant_count, variant_count;
    const kw_tensor *inputs, *outputs, *constants;
    const kw_variant *variants;
    const struct kw_details *details; /* private */
} kw_kernel;

/* Kernels are constant data: there is nothing to free. Past the last, kw_kernel_at gives NULL. */
size_t kw_kernel_count(void);
const kw_kernel *kw_kernel_at(size_t index);

kw_status kw_find(const char *name, const kw_kernel **kernel);

/* `problem` has a workload file's keys, in any order and letter case, and those left out take their defaults:
 * "op=conv_transpose input=1,256,64,64 out_channels=128 kernel=4 stride=2 padding=1 layout=NHWC" */
kw_status kw_find_problem(const char *problem, const kw_kernel **kernel);

/* ---- What a plan takes once. It keeps no pointer to any of it. ---- */

/* Of a convolution's weights. The default is IOHW for conv_transpose and OIHW for conv.
 * The first axis spans all groups; the other channel axis spans one group. */
typedef enum kw_weights_order { KW_ORDER_DEFAULT, KW_ORDER_IOHW, KW_ORDER_OIHW, KW_ORDER_OHWI } kw_weights_order;

/* real = scale * (stored - zero_point) */
typedef struct kw_quant {
    float scale;
    int32_t zero_point;
} kw_quant;

typedef struct kw_operands {
    const void *weights; /* of the dtype and size of the kernel's constants[0] */
    kw_weights_order weights_order;
    const void *bias; /* for each output channel a float (also with f16), or with 8-bit data an int32_t; or NULL */

    /* 8-bit convolutions need all three. Operators that fill gaps in integer data use the input's zero point. */
    kw_quant input_quant, weight_quant, output_quant;
    const float *weight_scales; /* for symmetric weights: one for each output channel, in place of their scale */

    /* In place of all the above: one array for each of the kernel's `constants`. Your own kernels take theirs so. */
    const void *const *constants;
} kw_operands;

#if KW_HAS_CPU
/* ---- On the CPU ---- */

typedef struct kw_options {
    int threads;               /* 0 for OMP_NUM_THREADS, or else all; always 1 in a build without threads */
    const kw_variant *variant; /* one of the kernel's; NULL for the best that this processor runs */
} kw_options;

typedef struct kw_plan kw_plan;

/* `options` may be NULL, and so may `operands` if the kernel has no weights. After a failure *plan is NULL. */
kw_status kw_create(const kw_kernel *kernel, const kw_operands *operands, const kw_options *options,
                    kw_plan **plan);

const kw_variant *kw_plan_variant(const kw_plan *plan);
size_t kw_scratch_bytes(const kw_plan *plan);

/* Allocates nothing. Arrays need only their elements' alignment, and scratch none; its content does not matter,
 * so plans may share it. Threads may run one plan at the same time, each with its own scratch. */
kw_status kw_run(const kw_plan *plan, const void *const *inputs, void *const *outputs, void *scratch,
                 size_t scratch_bytes);

void kw_destroy(kw_plan *plan);
#endif

#if KW_HAS_OPENCL
/* ---- On OpenCL ---- */

typedef struct kw_cl_options {
    const char *cache_folder;  /* keeps built programs, and is made if need be; NULL to build each time */
    const kw_variant *variant; /* one of the kernel's; NULL for the best that the queue's device runs */
    char *log;                 /* after a failure, gets up to log_size bytes of the driver's explanation */
    size_t log_size;
} kw_cl_options;

/* For one thread at a time. */
typedef struct kw_cl_plan kw_cl_plan;

/* The plan works in the context and on the device of `queue`, which must be in order and which it retains.
 * `options` may be NULL, and so may `operands` if the kernel has no weights. After a failure *plan is NULL. */
kw_status kw_cl_create(const kw_kernel *kernel, const kw_operands *operands, cl_command_queue queue,
                       const kw_cl_options *options, kw_cl_plan **plan);

const kw_variant *kw_cl_plan_variant(const kw_cl_plan *plan);
size_t kw_cl_scratch_bytes(const kw_cl_plan *plan);

/* Lends the plan its scratch, if it needs any, within a whole buffer; plans on one queue may share it.
 * `offset` must be a multiple of 64 bytes and of the device's CL_DEVICE_MEM_BASE_ADDR_ALIGN. */
kw_status kw_cl_set_scratch(kw_cl_plan *plan, cl_mem scratch, size_t offset);

/* Enqueues the kernel on the plan's queue. It creates no OpenCL object and does not wait. */
kw_status kw_cl_run(kw_cl_plan *plan, const cl_mem *inputs, const cl_mem *outputs);

/* The driver's code behind the plan's last KW_ERROR_OPENCL. */
cl_int kw_cl_last_error(const kw_cl_plan *plan);

void kw_cl_destroy(kw_cl_plan *plan);
#endif

#if KW_HAS_CUDA
/* ---- On CUDA ---- */

/* A cudaStream_t or a CUstream. NULL is the legacy default stream. */
typedef struct CUstream_st *kw_cuda_stream;

typedef struct kw_cuda_options {
    int gpu;                   /* its number, as in cudaSetDevice */
    const kw_variant *variant; /* one of the kernel's; NULL for the best that the GPU runs */
} kw_cuda_options;

typedef struct kw_cuda_plan kw_cuda_plan;

/* The plan works in the GPU's primary context, which CUDA's runtime uses too. No call changes the thread's current one.
 * `options` may be NULL, and so may `operands` if the kernel has no weights. After a failure *plan is NULL. */
kw_status kw_cuda_create(const kw_kernel *kernel, const kw_operands *operands, const kw_cuda_options *options,
                         kw_cuda_plan **plan);

const kw_variant *kw_cuda_plan_variant(const kw_cuda_plan *plan);
size_t kw_cuda_scratch_bytes(const kw_cuda_plan *plan);

/* Enqueues the kernel, and neither allocates nor waits. The arrays and the scratch are the GPU's memory, and start on
 * multiples of 16 bytes; only an own kernel's scalars are the host's. Runs that may overlap need their own scratch. */
kw_status kw_cuda_run(const kw_cuda_plan *plan, const void *const *inputs, void *const *outputs, void *scratch,
                      size_t scratch_bytes, kw_cuda_stream stream);

/* The CUresult behind this thread's last KW_ERROR_CUDA. */
int kw_cuda_last_error(void);

/* Waits for the GPU first. */
void kw_cuda_destroy(kw_cuda_plan *plan);
#endif

#if KW_HAS_MODEL
/* ---- The whole model ---- */

/* Dense arrays, with their axes in the order that the ONNX file gives them. An open size is 0 here, and so are the
 * bytes of a tensor that has one. */
extern const kw_tensor kw_model_inputs[KW_MODEL_INPUTS], kw_model_outputs[KW_MODEL_OUTPUTS];

#if KW_HAS_CPU
/* For one thread at a time. */
typedef struct kw_model kw_model;

/* Packs the weights in the file (model.weights) and, if no size is open, allocates the arena. `threads` is as in
 * kw_options. After a failure *model is NULL. */
kw_status kw_model_create(const char *weights_path, int threads, kw_model **model);

/* The same from that file's content, at any address. The model keeps no pointer to it. */
kw_status kw_model_create_from_memory(const void *weights, size_t bytes, int threads, kw_model **model);

/* Sets the inputs' shapes for the runs that follow: shapes[i] has kw_model_inputs[i].rank lengths. It allocates only
 * if the arena must grow. After a failure the model keeps its earlier shapes, and `message`, which may be NULL, has up
 * to message_size bytes that name the node and the rule. */
kw_status kw_model_reshape(kw_model *model, const size_t *const *shapes, char *message, size_t message_size);

/* A tensor with the shape and the bytes of the last reshape. It belongs to the model. Past the last, NULL. */
const kw_tensor *kw_model_input(const kw_model *model, size_t index);
const kw_tensor *kw_model_output(const kw_model *model, size_t index);

/* Runs the network. It allocates nothing, unless the model has sizes that depend on the data: then it may grow its
 * memory, and gives KW_ERROR_SHAPE for a size that it cannot take.
 *
 * An output whose shape depends on the data has 0 bytes after a reshape, and outputs[i] must be NULL. After the run,
 * kw_model_output has its shape and bytes, and kw_model_read_output copies it. */
kw_status kw_model_run(kw_model *model, const void *const *inputs, void *const *outputs);
kw_status kw_model_read_output(kw_model *model, size_t index, void *array);

/* Why the last run refused a size from the data, with the node and the rule; or "". It belongs to the model. */
const char *kw_model_message(const kw_model *model);

void kw_model_destroy(kw_model *model);
#endif

#if KW_HAS_OPENCL
/* For one thread at a time. */
typedef struct kw_cl_model kw_cl_model;

/* As kw_cl_create, for every layer, with the weights in the file (model.weights); options->variant must be NULL. */
kw_status kw_cl_model_create(const char *weights_path, cl_command_queue queue, const kw_cl_options *options,
                             kw_cl_model **model);
kw_status kw_cl_model_create_from_memory(const void *weights, size_t bytes, cl_command_queue queue,
                                         const kw_cl_options *options, kw_cl_model **model);

/* As on the CPU. Runs that are already enqueued keep their shapes. If the arena must grow, it waits for them. */
kw_status kw_cl_model_reshape(kw_cl_model *model, const size_t *const *shapes, char *message, size_t message_size);

const kw_tensor *kw_cl_model_input(const kw_cl_model *model, size_t index);
const kw_tensor *kw_cl_model_output(const kw_cl_model *model, size_t index);

/* Enqueues the network on the model's queue, and waits only to read sizes that depend on the data. Those are as on the
 * CPU; kw_cl_model_read_output enqueues a copy. */
kw_status kw_cl_model_run(kw_cl_model *model, const cl_mem *inputs, const cl_mem *outputs);
kw_status kw_cl_model_read_output(kw_cl_model *model, size_t index, cl_mem buffer);
const char *kw_cl_model_message(const kw_cl_model *model);

void kw_cl_model_destroy(kw_cl_model *model);
#endif

#if KW_HAS_CUDA
/* For one thread at a time. Its runs share one arena, so those on different streams must not overlap. */
typedef struct kw_cuda_model kw_cuda_model;

/* As kw_cuda_create, for every layer, with the weights in the file (model.weights); options->variant must be NULL. */
kw_status kw_cuda_model_create(const char *weights_path, const kw_cuda_options *options, kw_cuda_model **model);
kw_status kw_cuda_model_create_from_memory(const void *weights, size_t bytes, const kw_cuda_options *options,
                                           kw_cuda_model **model);

/* As on the CPU. Runs that are already enqueued keep their shapes. If the arena must grow, it waits for the GPU. */
kw_status kw_cuda_model_reshape(kw_cuda_model *model, const size_t *const *shapes, char *message, size_t message_size);

const kw_tensor *kw_cuda_model_input(const kw_cuda_model *model, size_t index);
const kw_tensor *kw_cuda_model_output(const kw_cuda_model *model, size_t index);

/* Enqueues the network as one CUDA graph, on arrays as kw_cuda_run takes them. It waits only to read sizes that depend
 * on the data. Those are as on the CPU; kw_cuda_model_read_output enqueues a copy to the GPU's memory. */
kw_status kw_cuda_model_run(kw_cuda_model *model, const void *const *inputs, void *const *outputs,
                            kw_cuda_stream stream);
kw_status kw_cuda_model_read_output(kw_cuda_model *model, size_t index, void *array, kw_cuda_stream stream);
const char *kw_cuda_model_message(const kw_cuda_model *model);

void kw_cuda_model_destroy(kw_cuda_model *model);
#endif
#endif

#ifdef __GNUC__
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif
#endif
