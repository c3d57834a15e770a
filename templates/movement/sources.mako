## The functions of one gen.movement.sources.Source.

<%def name="functions(source)">
% if source.positions:
    <%include file="positions.mako" args="positions=source.positions"/>
% endif
/* An output is read from the input at row_offset + column_offset. */
INLINE u32 row_offset${source.suffix}(SIZES_PARAMETER, u32 row) {
    ${_coordinates(source, source.row_offset)}
    return ${source.row_offset};
}

INLINE u32 column_offset${source.suffix}(SIZES_PARAMETER, u32 column) {
    % if not source.uses_column():
        (void)column;
    % endif
    return ${source.column_offset};
}
% if source.row_valid:

    INLINE int row_has_source${source.suffix}(SIZES_PARAMETER, u32 row) {
        ${_coordinates(source, source.row_valid)}
        return ${source.row_valid};
    }
% endif
% if source.column_valid:

    INLINE int column_has_source${source.suffix}(SIZES_PARAMETER, u32 row, u32 column) {
        ${_coordinates(source, source.column_valid)}
        return ${source.column_valid};
    }
% endif
</%def>

## Declares the row's coordinates that an expression uses.
<%def name="_coordinates(source, expression)">
    % for name, value in source.coordinates_in(expression).items():
        const u32 ${name} = ${value};
    % endfor
    % if not source.uses_row(expression):
        (void)row;
    % endif
</%def>
