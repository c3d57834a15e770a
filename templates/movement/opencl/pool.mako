<%namespace name="opencl" file="packs.mako"/>
<%namespace name="common" file="../common.mako"/>
<%
    (kh, kw), (sy, sx), (dy, dx), (top, left, _, _) = problem.kernel, problem.stride, problem.dilation, problem.pads
    depth, indexed, windowed = source.depth, problem.indices, problem.index_mode == "window"
    tap_y, tap_x = (steps.y, steps.x) if windowed else (steps.y * dy % 2**32, steps.x * dx % 2**32)
    lane_cells = 0 if depth > 1 else sx  # between the windows of neighbouring lanes
    lane_step = steps.channel if depth > 1 else 0 if windowed else sx * steps.x
    rows_overhang = top or (result.height - 1) * sy + problem.extent[0] > source.height
    columns_overhang = left or (result.width - 1) * sx + problem.extent[1] > source.width
    lane = opencl.module.lane
%>
${opencl.packs(width)}
% if indexed:
${opencl.access("index_pack", "u32", width)}
% endif
% if tiled_load:
${opencl.access("tile", f"u{8 * size}", tiled_load)}
% endif
${opencl.places()}
${common.first_tap()}
${common.index_origin()}

/* The greatest value so far, and what its tap adds to the window's index. */
typedef struct { element value; u32 tap; } leader;

INLINE void challenge(leader *best, element value, u32 tap) {
% if problem.dtype == "f32":
    const bool wins = as_float(value) > as_float(best->value) || isnan(as_float(value));
% elif problem.dtype == "f16":
    /* Sign and magnitude as two's complement, in which both zeros are equal. Only a NaN displaces a NaN. */
    const i32 a = value & 0x7fff, b = best->value & 0x7fff;
    const bool wins = a > 0x7c00 || (b <= 0x7c00 && (value >> 15 ? -a : a) > (best->value >> 15 ? -b : b));
% else:
    const bool wins = as_${dialect.type(problem.dtype)}(value) > as_${dialect.type(problem.dtype)}(best->value);
% endif
    best->value = wins ? value : best->value;
    best->tap = wins ? tap : best->tap;
}

${dialect.begin(problem.op)}
    if (item_vector() >= ${groups.vectors}) return;
    const u32 column = item_vector() * WIDTH, channel = column % ${depth};
    const i32 left = (i32)(column / ${depth}) * ${sx} - ${left};
    #pragma unroll
    for (u32 turn = 0; turn < ITEM_ROWS; turn++) {
        const u32 row = item_row(turn), plane = row / ${result.height};
        if (row >= ROWS) return;
        const i32 top = (i32)(row % ${result.height}) * ${sy} - ${top};
        /* Until a value beats the lowest, the first cell that is not padding leads. */
% for at in range(width):
        leader best${at} = {${hex(lowest)}, (u32)first_tap(top, ${dy}) * ${tap_y}u + (u32)first_tap(left + ${at * lane_cells}, ${dx}) * ${tap_x}u};
% endfor
        #pragma unroll ${kh if kh <= 3 else 1}
        for (i32 ky = 0; ky < ${kh}; ky++) {
% if rows_overhang:
            if ((u32)(top + ky * ${dy}) >= ${source.height}) continue;
% endif
            __global const element *in = (__global const element *)x + (plane * ${source.plane} + (u32)(top + ky * ${dy}) * ${source.row} + channel);
% if tiled_load:
% for part in range(width * kw // tiled_load):
            const tile in${part} = load_tile(in + left + ${part * tiled_load});
% endfor
% for at in range(width * kw):
            challenge(&best${at // kw}, ${lane(f"in{at // tiled_load}", at % tiled_load, tiled_load)}, (u32)ky * ${tap_y}u + ${at % kw * tap_x}u);
% endfor
% else:
            #pragma unroll ${kw if kw <= 3 else 1}
            for (i32 kx = 0; kx < ${kw}; kx++) {
                const u32 cell = (u32)(left + kx * ${dx}), tap = (u32)ky * ${tap_y}u + (u32)kx * ${tap_x}u;
% if depth > 1:
% if columns_overhang:
                if (cell >= ${source.width}) continue;
% endif
                const pack values = load_pack(in + cell * ${depth});
% for at in range(width):
                challenge(&best${at}, ${lane("values", at, width)}, tap);
% endfor
% else:
% for at in range(width):
                ${f"if (cell + {at * sx} < {source.width}) " if columns_overhang else ""}challenge(&best${at}, in[cell + ${at * sx}], tap);
% endfor
% endif
            }
% endif
        }
        const u32 at = row * LENGTH + column;
        store_pack((__global element *)y + at, (pack)(${", ".join(f"best{at}.value" for at in range(width))}));
% if indexed:
        const u32 origin = index_origin(plane, (u32)top, (u32)left) + channel * ${steps.channel};
        store_index_pack(indices + at, origin + (index_pack)(${", ".join(f"best{at}.tap + {at * lane_step % 2**32}u" for at in range(width))}));
% endif
    }
}
