## locate_slice, locate_row and locate_column, which say where an output of a resize lies in the input.
## See gen/movement/positions.py.
<%!
    from kernelwright.gen.expressions import Expr
    from kernelwright.ops.sizes import Size
%>
<%page args="positions"/>
/* An output lies between the input `before` and the next one, which has `weight`. */
typedef struct { u32 before; float weight; } position;
% for axis, position in positions.items():

    INLINE position locate_${axis}(SIZES_PARAMETER, u32 at) {
        % if not position.varies:
            (void)at;
        % endif
        % if position.is_open:
            ${locate_in_open_axis(position)}
        % else:
            const ${position.dtype} numerator = ${position.numerator}, divisor = ${position.divisor};
            const float reciprocal = ${dialect.number(1 / position.divisor)};
            const position found = {(u32)(numerator / divisor), (float)(numerator % divisor) * reciprocal};
        % endif
        return found;
    }
% endfor

<%def name="locate_in_open_axis(position)">
    const u32 part = ${position.part}, divisor = ${position.divisor};
    % if position.estimate:
        /* The estimate of part / divisor is right or one too small, even where `part` has wrapped round. */
        const u32 estimate = (u32)((${position.estimate}) >> 31), rest = part - estimate * divisor;
        const u32 quotient = estimate + (rest >= divisor), left_over = MIN(rest, rest - divisor);
    % else:
        const u32 quotient = part / divisor, left_over = part % divisor;
    % endif
    const i32 before = (i32)(${Expr("quotient") + position.whole}), last = ${position.last};
    % if isinstance(position.divisor, Size):
        const float weight = (float)left_over / (float)divisor;
    % else:
        const float weight = (float)left_over * ${dialect.number(1 / position.divisor)};
    % endif
    const position found = {(u32)MAX(MIN(before, last), 0), (u32)before < (u32)last ? weight : 0.0f};
</%def>
