## The start of every OpenCL data-movement kernel.
<%namespace name="common" file="../common.mako"/>
${common.extents()}

#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
${common.types()}

/* VECTOR elements, as they lie in memory. */
enum { VECTOR = ${width} };
typedef ${dialect.vectors(width, dtype.bits).type} vbits;
