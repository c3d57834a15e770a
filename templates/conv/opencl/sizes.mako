## Names for the sizes of a convolution, which every kernel in this folder declares first.
## gen/conv/geometry.py explains positions, phases, the origin and the shift.

## `source` and `result` are the images that are read and written.
<%def name="convolution(shape, source, result, prefix='')" filter="trim">
// The convolution. Channels are counted within one group.
${named(prefix, BATCH=shape.batch, GROUPS=shape.groups)}
enum { ${prefix}IN_CHANNELS = ${shape.in_channels}, ${prefix}OUT_CHANNELS = ${shape.out_channels} };

// The input and the output, with their strides in elements.
${image(prefix + "IN", source)}
${image(prefix + "OUT", result)}

// On each axis the window stops at POSITIONS places, WINDOW_STEP inputs apart from ORIGIN on. Position q yields the
// PHASES outputs from q * PHASES - SHIFT on. Only a transposed convolution has more than one phase.
${named(prefix, POSITIONS_Y=shape.y.positions, POSITIONS_X=shape.x.positions)}
${named(prefix, ORIGIN_Y=shape.y.origin, ORIGIN_X=shape.x.origin)}
enum { ${prefix}WINDOW_STEP_Y = ${shape.y.step}, ${prefix}WINDOW_STEP_X = ${shape.x.step} };
enum { ${prefix}PHASES_Y = ${len(shape.y.phases)}, ${prefix}PHASES_X = ${len(shape.x.phases)} };
enum { ${prefix}SHIFT_Y = ${shape.y.shift}, ${prefix}SHIFT_X = ${shape.x.shift} };
</%def>

<%def name="image(name, tensor)" filter="trim">
${named(name, _HEIGHT=tensor.height, _WIDTH=tensor.width)}
${named(name, _STRIDE_N=tensor.strides.n, _STRIDE_C=tensor.strides.c)}
${named(name, _STRIDE_H=tensor.strides.h, _STRIDE_W=tensor.strides.w)}
</%def>

## Declares sizes that may be open, with a prefix before each name.
<%def name="named(prefix, **values)" filter="trim">
${dialect.constants(**{prefix + key: values[key] for key in values})}
</%def>

## The strides of the constant `weights`.
<%def name="weights(strides, prefix='')" filter="trim">
// The strides of the weights, as the caller gave them. The kernel's columns are adjacent.
enum { ${prefix}WEIGHT_STRIDE_GROUP = ${strides.group}, ${prefix}WEIGHT_STRIDE_ROW = ${strides.row} };
enum { ${prefix}WEIGHT_STRIDE_IN = ${strides.input}, ${prefix}WEIGHT_STRIDE_OUT = ${strides.output} };
</%def>
