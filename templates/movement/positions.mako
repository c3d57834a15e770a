## locate_row and locate_column, which say where a bilinear output lies in the input. See gen/movement/positions.py.
/* An output lies between the input `before` and the next one, which has `weight`. */
typedef struct { u32 before; float weight; } position;
% for axis, position in positions.items():

    INLINE position locate_${axis}(u32 at) {
        % if not position.varies:
            (void)at;
        % endif
        const ${position.dtype} numerator = ${position.numerator}, divisor = ${position.divisor};
        const float reciprocal = ${dialect.number(position.reciprocal)};
        const position found = {(u32)(numerator / divisor), (float)(numerator % divisor) * reciprocal};
        return found;
    }
% endfor
