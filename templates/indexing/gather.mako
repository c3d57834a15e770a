## See gen/indexing/gather.py.
<%namespace name="stages" file="stages.mako"/>
<%namespace name="indices" file="indices.mako"/>
${stages.declarations()}
${indices.locate()}

<%stages:each_piece function="gather">
    ${indices.row_starts()}
    GLOBAL const bits *from = (GLOBAL const bits *)x + data_row;
    GLOBAL bits *to = (GLOBAL bits *)y + selection_row;
    % if walk.index_serves_row:
        const int moved = locate(SIZES, &indices[index_row]);
        if (moved < 0) {
            for (int column = begin; column < end; column++) to[column] = 0;
        } else {
            for (int column = begin; column < end; column++) to[column] = from[${walk.data.at("moved")}];
        }
    % else:
        for (int column = begin; column < end; column++) {
            const int moved = locate(SIZES, &indices[${walk.indices.at("index_row")}]);
            to[column] = moved < 0 ? 0 : from[${walk.data.at("moved")}];
        }
    % endif
</%stages:each_piece>
