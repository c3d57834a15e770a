## Attention on AMX: c.mako with other products. See gen/attention/amx.py.
<%inherit file="c.mako"/>
<%namespace name="amx" file="/dialects/c/amx.mako"/>
<%namespace name="copies" file="c_copies.mako"/>

<%block name="products">
    ${amx.squares()}

    /* These copy SQUARE terms of each row of a first factor: of the depth for k, and of the keys for v. */
    ${copies.to_panel(transposed_k)}
    ${copies.to_panel(matrices["v"])}

    /* Turns floats[row][SQUARE] into a chunk[row][HALF] of pairs. */
    INLINE void pair_into(float *chunk, float *floats, int rows) {
        for (int row = 0; row < rows; row++) {
            pair_columns(floats + row * SQUARE, 1, SQUARE, SQUARE);
            store(chunk + row * HALF, load(floats + row * SQUARE));
        }
    }

    /* In both products the last square may overhang the rows. Scratch has room for that, and nothing reads those. */
    static void score(float *scores, int keys, const float *block, float *queries, queue *ahead) {
        fill_last_chunk(queries, DEPTH);
        for (int key = 0; key < keys; key += SQUARE) {
            multiply_square(scores + key * SQUARE, block + key * HALF, HALF, KEY_ROWS * HALF, queries, DEPTH, 0);
            for (int i = 0; i < 4 * CHUNKS(DEPTH); i++) prefetch_piece(ahead);
        }
    }

    static void gather_values(
        float *sums, const float *block, float *weights, int keys, int adds, const vfloat *kept, queue *ahead) {
        fill_last_chunk(weights, keys);
        for (int i = 0; adds && i < WIDTH * VECTORS; i++)
            store(sums + i * LANES, load(sums + i * LANES) * kept[i % VECTORS]);
        for (int column = 0; column < WIDTH; column += SQUARE) {
            multiply_square(sums + column * SQUARE, block + column * HALF, HALF, SUM_ROWS * HALF, weights, keys, adds);
            for (int i = 0; i < 4 * CHUNKS(keys); i++) prefetch_piece(ahead);
        }
    }
</%block>

<%block name="begin_task">
    tile_configure(&matrix_shapes);
</%block>

<%block name="copy_block">
    /* The scores are not in use now, so the floats pass through them. */
    for (int at = 0; at < DEPTH; at += SQUARE) {
        k_to_panel(SIZES, scores, k + own.k, at, MIN(SQUARE, DEPTH - at), first_key, keys);
        pair_into(k_block + at / SQUARE * KEY_ROWS * HALF, scores, keys);
    }
    for (int at = 0; at < keys; at += SQUARE) {
        v_to_panel(SIZES, scores, v + own.v, first_key + at, MIN(SQUARE, keys - at), 0, WIDTH);
        pair_into(v_block + at / SQUARE * SUM_ROWS * HALF, scores, WIDTH);
    }
</%block>

<%block name="end_task">
    tile_release();
</%block>
