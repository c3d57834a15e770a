## The public header's lists. An export puts this in place of the header's line #include "kw_contents.h".
/* Which parts of this header the library has. */
#define ${KW}_HAS_CPU ${int(cpu)}
#define ${KW}_HAS_OPENCL ${int(opencl)}
#define ${KW}_HAS_CUDA ${int(cuda)}
#define ${KW}_HAS_MODEL ${int(bool(model))}
% if model:

enum { ${KW}_MODEL_INPUTS = ${len(model.inputs)}, ${KW}_MODEL_OUTPUTS = ${len(model.outputs)} };
% endif

typedef enum ${kw}_dtype {
% for dtype in dtypes:
    ${KW}_${dtype.name.upper()},
% endfor
} ${kw}_dtype;
