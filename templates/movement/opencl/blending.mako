## What both bilinear kernels start with. See gen/movement/opencl/bilinear.py.
<%namespace name="items" file="work_items.mako"/>
<% floats, loaded = dialect.vectors(width), dialect.vectors(load_lanes) %>
<%include file="prelude.mako"/>
${items.places()}
<%include file="../positions.mako" args="positions=positions"/>

typedef ${dialect.type(dtype.name)} value;
typedef ${floats.type} vfloat;
/* The lanes that share a position: the whole vector if they are channels of one pixel, and otherwise one. */
typedef ${loaded.type} vshared;

INLINE vshared get(__global const value *from) { return ${loaded.load_aligned(dtype.name, "from", words=True)}; }

/* Rounds to the output's dtype. */
INLINE vbits narrow(vfloat v) {
    % if dtype.is_float:
        ${floats.declare_bits("bits", dtype.name, "v")}
    % else:
        <% integers = dialect.vectors(width, dtype.wide) %>
        const ${integers.type} rounded = convert_${integers.type}(floor(v + 0.5f)) & (element)-1;
        ${integers.declare_bits("bits", dtype.bits, "rounded")}
    % endif
    return bits;
}

% if is_volume:
    /* The numbers of an output row's two input rows, of which each output plane has IN_HEIGHT. */
    #define PLANE_STEP IN_HEIGHT
    #define ROW_STEP 1
% else:
    /* Where the two input rows of an output row start. */
    #define PLANE_STEP IN_PLANE
    #define ROW_STEP IN_ROW
% endif
typedef struct { u32 upper, lower; float weight; /* of the lower */ } rows;

INLINE rows rows_of(SIZES_PARAMETER, u32 row) {
    const position found = locate_row(SIZES, ${Expr("row") % OUT_HEIGHT});
    const u32 upper = ${Expr("row") // OUT_HEIGHT} * PLANE_STEP + found.before * ROW_STEP;
    const rows both = {upper, upper + (found.before < IN_HEIGHT - 1u ? ROW_STEP : 0), found.weight};
    return both;
}

/* The two elements of an input row that element `at` of an output row reads, and the right one's weight. */
typedef struct { u32 left, right; float weight; } columns;

INLINE columns columns_of(SIZES_PARAMETER, u32 at) {
    const position found = locate_column(SIZES, at / DEPTH);
    const u32 left = found.before * DEPTH + at % DEPTH;
    const columns both = {left, left + (found.before < IN_WIDTH - 1u ? DEPTH : 0), found.weight};
    return both;
}

/* Interpolates along one of the two input rows. */
INLINE vshared stretch(SIZES_PARAMETER, __global const value *x, u32 row, u32 left, u32 right, float weight) {
    % if is_volume:
        const u32 plane = ${Expr("row") // IN_HEIGHT}, y = row - plane * IN_HEIGHT;
        const position found = locate_slice(SIZES, ${Expr("plane") % OUT_SLICES});
        const u32 front = (${Expr("plane") // OUT_SLICES} * IN_SLICES + found.before) * IN_PLANE + y * IN_ROW;
        const u32 back = front + (found.before < IN_SLICES - 1u ? IN_PLANE : 0);
        return (${along("front")}) * (1 - found.weight)
            + (${along("back")}) * found.weight;
    % else:
        return ${along("row")};
    % endif
}

<%def name="along(row)" filter="trim">
    get(x + (${row} + left)) * (1 - weight) + get(x + (${row} + right)) * weight
</%def>
