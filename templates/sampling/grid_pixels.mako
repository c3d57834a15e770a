## Grid sampling in OpenCL, by a work item for a few channels of one pixel. See gen/sampling/grid.py.
<%namespace name="taps" file="taps.mako"/>
<% scalars, vectors = dialect.vectors(1), dialect.vectors(width) %>
<%include file="${dialect.vocabulary}" args="lanes=1, functions=True"/>
typedef int vint;
INLINE vint whole_numbers(vfloat v) { return (int)v; }

${taps.functions(scalars)}

/* A work item takes ITEM_CHANNELS channels, WIDTH at a time. */
${dialect.constants(ITEMS=items, ITEM_CHANNELS=channels, WIDTH=width)}

${dialect.begin(problem.op)}
    const uint item = get_global_id(0);
    if (item >= (uint)ITEMS) return;
    const int image = ${image}, pixel = ${pixel}, first = ${group * "ITEM_CHANNELS"};

    /* Find the pixel's taps. */
    % for axis in axes:
        const float ${axis.name}_coordinate = ${scalars.element("grid", axis.coordinate)};
    % endfor
    ${taps.along_each_axis()}

    /* Sum them. */
    for (int channel = first; channel < MIN(first + ITEM_CHANNELS, (int)CHANNELS); channel += WIDTH) {
        % if problem.layout == "NHWC":
            const int from = image * AREA * CHANNELS + channel, to = (image * PIXELS + pixel) * CHANNELS + channel;
        % else:
            const int from = (image * CHANNELS + channel) * AREA, to = (image * CHANNELS + channel) * PIXELS + pixel;
        % endif
        ${vectors.type} sum = 0;
        #pragma unroll
        for (int number = 0; number < TAPS; number++) {
            ${taps.numbered("number")}
            % if problem.padding == "zeros":
                if (found.offset < 0) continue;
            % endif
            sum += ${vectors.load_aligned(problem.dtype, "x + (from + found.offset)")} * found.weight;
        }
        ${vectors.store_aligned(problem.dtype, "y + to", "sum")}
    }
}
