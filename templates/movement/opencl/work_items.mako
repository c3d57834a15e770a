## How work items divide a matrix. See gen/movement/opencl/base.py.

<%def name="places()">
/* The work items cover ROWS rows of LENGTH elements. Each takes one vector in ITEM_ROWS consecutive rows. */
${dialect.constants(ROWS=groups.rows, LENGTH=groups.length, ROW_VECTORS=groups.vectors, ITEM_ROWS=groups.item_rows)}

/* Which vector of a row this work item takes, and its row in each turn. */
% if groups.is_flat:
    INLINE u32 item_vector(SIZES_PARAMETER) { return ${Expr("get_global_id(0)") % groups.row_vectors}; }
    INLINE u32 item_row(SIZES_PARAMETER, u32 turn) {
        return (u32)${Expr("get_global_id(0)") // groups.row_vectors} * ITEM_ROWS + turn;
    }
% else:
    enum { GROUP_WIDTH = ${groups.local[0]}, GROUP_HEIGHT = ${groups.local[1]}, GROUPS_ACROSS = ${groups.across} };
    INLINE u32 item_vector(SIZES_PARAMETER) {
        return (u32)get_group_id(0) % GROUPS_ACROSS * GROUP_WIDTH + (u32)get_local_id(0);
    }
    INLINE u32 item_row(SIZES_PARAMETER, u32 turn) {
        return ((u32)get_group_id(0) / GROUPS_ACROSS * GROUP_HEIGHT + (u32)get_local_id(1)) * ITEM_ROWS + turn;
    }
% endif
</%def>

## A kernel's `body(plan)`: for the plan `wide`, and for the plan `narrow` at the sizes where vectors do not fit.
<%def name="either_width(body)">
    % if misfit != 0:
        /* At these sizes a row is not whole vectors, so each work item takes single elements. */
        if (${misfit}) {
            enum { VECTOR = 1 };
            typedef element vbits;
            ${body(narrow)}
            return;
        }
    % endif
    ${body(wide)}
</%def>

## For the kernels that `write_vectors` makes, if their vectors straddle rows.
<%def name="straddling()">
/* Vectors are aligned in the whole output, so one may start in this row and end in the next. Its lanes from `room` on
 * are there. */
% if groups.is_flat:
    /* A row that is shorter than a vector is stored by itself, and the lanes beyond it are dropped. */
    INLINE u32 first_start(SIZES_PARAMETER, u32 row) { return LENGTH < VECTOR ? 0 : (0 - row * LENGTH) % VECTOR; }
    INLINE u32 room_at(SIZES_PARAMETER, u32 start) { return LENGTH % VECTOR == 0 ? VECTOR : LENGTH - start; }
    INLINE u32 in_next_row(SIZES_PARAMETER, u32 lane, u32 room) { return LENGTH < VECTOR ? 0 : lane - room; }
% else:
    INLINE u32 first_start(SIZES_PARAMETER, u32 row) { return (0 - row * LENGTH) % VECTOR; }
    INLINE u32 room_at(SIZES_PARAMETER, u32 start) { return LENGTH - start; }
    INLINE u32 in_next_row(SIZES_PARAMETER, u32 lane, u32 room) { return lane - room; }
% endif
</%def>

## The body of a kernel that writes all of y. `call` gives the vbits that start at element `start` of row `row`.
<%def name="write_vectors(call)">
    const u32 vector = item_vector(SIZES);
    if (vector >= ROW_VECTORS || item_row(SIZES, 0) >= ROWS) return;
    __global element *out = (__global element *)y;
    % if groups.straddles and groups.is_flat:

        /* In this copy of the code the compiler knows that no lane is in the next row. */
        if (LENGTH % VECTOR == 0) {
            ${_make_and_store(call, straddles=False)}
            return;
        }
    % endif
    ${_make_and_store(call, groups.straddles)}
</%def>

<%def name="_make_and_store(call, straddles)">
<% bits = dialect.vectors(width, dtype.bits) %>
    /* Make all vectors before the first store, so that their loads are in flight together. */
    vbits made[ITEM_ROWS];
    #pragma unroll
    for (u32 turn = 0; turn < ITEM_ROWS; turn++) {
        const u32 row = MIN(item_row(SIZES, turn), ROWS - 1u);
        % if straddles:
            const u32 start = MIN(vector * VECTOR + first_start(SIZES, row), LENGTH - 1u);
        % else:
            const u32 start = vector * VECTOR;
        % endif
        made[turn] = ${call};
    }

    /* Store them. */
    #pragma unroll
    for (u32 turn = 0; turn < ITEM_ROWS; turn++) {
        % if straddles:
            const u32 row = item_row(SIZES, turn), start = vector * VECTOR + first_start(SIZES, row);
        % else:
            const u32 row = item_row(SIZES, turn), start = vector * VECTOR;
        % endif
        if (row >= ROWS || start >= LENGTH) continue;
        const u32 at = row * LENGTH + start;
        % if straddles and groups.has_partial_vector:
            /* The output may end within this vector. */
            const u32 count = LENGTH < VECTOR ? LENGTH : ROWS * LENGTH - at;
            if (count < VECTOR) {
                out[at] = ${bits.lane("made[turn]", 0)};
                % for lane in range(1, width - 1):
                    if (count > ${lane}) out[at + ${lane}] = ${bits.lane("made[turn]", lane)};
                % endfor
                continue;
            }
        % endif
        ${bits.store_aligned(dtype.bits, "out + at", "made[turn]", words=True)}
    }
</%def>
