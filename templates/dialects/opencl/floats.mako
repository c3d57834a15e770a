## What a template that is shared between languages may use: vfloat, a vector of `lanes` floats, INLINE, MIN and MAX.
<%page args="lanes, functions=False, integers=False"/>
#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) min(a, b)
#define MAX(a, b) max(a, b)
typedef ${dialect.vectors(lanes).type} vfloat;
