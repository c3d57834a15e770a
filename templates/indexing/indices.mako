## What gathers and scatters share. See gen/indexing/gather.py.
<%! from kernelwright.gen.expressions import offset %>

<%def name="locate()">
/* The offset in the data that an index stands for, or -1 if it is out of range. It is narrowed only after that test. */
INLINE int locate(SIZES_PARAMETER, GLOBAL const ${problem.index_dtype} *index) {
    % for axis, (length, _) in enumerate(indexed_axes):
        if (index[${axis}] < -${length} || index[${axis}] >= ${length}) return -1;
        const int place${axis} = (int)index[${axis}] + (index[${axis}] < 0 ? ${length} : 0);
    % endfor
    return ${offset([f"place{axis}" for axis in range(len(indexed_axes))], [stride for _, stride in indexed_axes])};
}
</%def>

<%def name="row_starts()">
    const int data_row = ${walk.data.row};
    const int index_row = ${walk.indices.row};
    const int selection_row = ${walk.selection.row};
</%def>

## The caller's body runs for each update of a piece whose index is in range. It goes `from` there `to` the output.
<%def name="each_update()">
% if walk.index_serves_row:
    const int moved = locate(SIZES, &indices[${walk.indices.at("index_row")}]);
% endif
    for (int column = begin; column < end; column++) {
        % if not walk.index_serves_row:
            const int moved = locate(SIZES, &indices[${walk.indices.at("index_row")}]);
        % endif
        if (moved < 0) continue;
        const int from = ${walk.selection.at("selection_row")}, to = ${walk.data.at("data_row")} + moved;
        ${caller.body()}
    }
</%def>
