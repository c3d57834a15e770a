/* Stands in for kw_contents.h.mako, so that the C files can be checked in place. It is not exported. */
#define KW_HAS_CPU 1
#define KW_HAS_OPENCL 1
#define KW_HAS_CUDA 1
#define KW_HAS_MODEL 1

enum { KW_MODEL_INPUTS = 1, KW_MODEL_OUTPUTS = 1 };

typedef enum kw_dtype { KW_F32 } kw_dtype;
