## How work items divide a matrix. See gen/movement/opencl/base.py.

<%def name="places()">
/* The work items cover ROWS rows of LENGTH elements. Each takes one vector in ITEM_ROWS consecutive rows. */
enum {
    ROWS = ${groups.rows}, LENGTH = ${groups.length}, ROW_VECTORS = ${groups.vectors}, ITEM_ROWS = ${groups.item_rows},
    GROUP_WIDTH = ${groups.local[0]}, GROUP_HEIGHT = ${groups.local[1]}, GROUPS_ACROSS = ${groups.across}
};

/* Which vector of a row this work item takes, and its row in each turn. */
INLINE u32 item_vector(void) { return (u32)get_group_id(0) % GROUPS_ACROSS * GROUP_WIDTH + (u32)get_local_id(0); }
INLINE u32 item_row(u32 turn) {
    return ((u32)get_group_id(0) / GROUPS_ACROSS * GROUP_HEIGHT + (u32)get_local_id(1)) * ITEM_ROWS + turn;
}
</%def>

## The body of a kernel that writes all of y. `call` gives the vbits that start at element `start` of row `row`.
<%def name="write_vectors(call)">
<% bits = dialect.vectors(width, dtype.bits) %>
    const u32 vector = item_vector();
    if (vector >= ROW_VECTORS || item_row(0) >= ROWS) return;
    __global element *out = (__global element *)y;

    /* Make all vectors before the first store, so that their loads are in flight together. */
    vbits made[ITEM_ROWS];
    #pragma unroll
    for (u32 turn = 0; turn < ITEM_ROWS; turn++) {
        const u32 row = MIN(item_row(turn), ROWS - 1u);
        % if groups.straddles:
            /* Vectors are aligned in the whole output, so one may start in this row and end in the next. */
            const u32 start = MIN(vector * VECTOR + (0 - row * LENGTH) % VECTOR, LENGTH - 1u);
        % else:
            const u32 start = vector * VECTOR;
        % endif
        made[turn] = ${call};
    }

    /* Store them. */
    #pragma unroll
    for (u32 turn = 0; turn < ITEM_ROWS; turn++) {
        % if groups.straddles:
            const u32 row = item_row(turn), start = vector * VECTOR + (0 - row * LENGTH) % VECTOR;
        % else:
            const u32 row = item_row(turn), start = vector * VECTOR;
        % endif
        if (row >= ROWS || start >= LENGTH) continue;
        const u32 at = row * LENGTH + start;
        % if groups.tail:
            /* The output ends within its last vector. */
            if (at == ROWS * LENGTH / VECTOR * VECTOR) {
                out[at] = ${bits.lane("made[turn]", 0)};
                % for lane in range(1, groups.tail):
                    out[at + ${lane}] = ${bits.lane("made[turn]", lane)};
                % endfor
                continue;
            }
        % endif
        ${bits.store_aligned(dtype.bits, "out + at", "made[turn]", words=True)}
    }
</%def>
