## With few input channels, matrices of inputs are loaded from `gathered`. It has the patch's images and rows, and in
## each row a pixel for each column of the tile. That holds the inputs of all horizontal taps side by side.
<%! from kernelwright.gen.expressions import Expr %>
<%namespace name="plain" file="input_patch.mako"/>

<%def name="functions()">
${plain.functions()}

NOINLINE void gather(scalar *restrict gathered, const scalar *restrict patch, struct tile tile) {
    for (int image = 0; image < tile.images + HALO_IMAGES; image++)
        for (int row = 0; row < PATCH_HEIGHT; row++) {
            if (!NEEDED_SEGMENTS(row)) continue;
            const scalar *from = patch + (ptrdiff_t)image * PATCH_IMAGE + (ptrdiff_t)row * PATCH_ROW;
            scalar *to = gathered + (ptrdiff_t)(image * IMAGE_PIXELS + row * ROW_PIXELS) * PITCH;
            for (int j = 0; j < tile.columns; j++, from += PATCH_PITCH, to += PITCH) {
                % for tap_at, source in zip(schedule.x_tap_at, schedule.gathered_from):
                    % if source < 0:
                        memset(${Expr("to") + tap_at}, 0, DEPTH * sizeof *to);
                    % else:
                        memcpy(${Expr("to") + tap_at}, ${Expr("from") + source}, DEPTH * sizeof *to);
                    % endif
                % endfor
            }
        }
}
</%def>

<%def name="begin_task()">
${plain.begin_task()}
gather(gathered, patch, tile);
inputs = gathered;
</%def>
