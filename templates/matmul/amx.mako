## The matrix product on AMX: c.mako with another register tile. See gen/matmul/amx.py.
<%inherit file="c.mako"/>
<%namespace name="amx" file="/dialects/c/amx.mako"/>

<%block name="register_tile">
    ${amx.squares()}

    /* Both factors get zeros up to the end of the last chunk. */
    INLINE void multiply_tile(SIZES_PARAMETER, vfloat *tile, float *strip, float *panel, int steps) {
        fill_last_chunk(panel, 2 * steps);
        if (steps % HALF)
            for (int row = 0; row < SQUARE; row++) store(strip + row * PITCH + steps, splat(0));
        multiply_square((float *)tile, strip, PITCH, HALF, panel, 2 * steps, 0);
    }
</%block>

<%block name="begin_task">
    tile_configure(&matrix_shapes);
</%block>

<%block name="end_task">
    tile_release();
</%block>
