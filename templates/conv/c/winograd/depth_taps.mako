## In a volume, a point's product also sums over the taps of z. A plane holds the blocks of the patch image by image, so
## each tap finds the inputs of all blocks the same number of rows further on.
<%! from kernelwright.gen.dialects.simd import listed %>
<%namespace name="register_tile" file="../register_tile.mako"/>

<%def name="functions()">
/* Phase pz has the taps from z_first[pz] up to z_first[pz + 1]. Each reads the patch from its z_image on. */
static const int z_first[] = {${listed(schedule.z_first)}};
static const int z_image[] = {${listed(schedule.z_image)}};
#define INPUT_ROW(m) (tap_inputs + (m) * INPUT_PITCH)
</%def>

<%def name="parameters()">, int pz, int image_blocks</%def>
<%def name="arguments()">, py / PHASES_Y, count / tile.images</%def>

<%def name="accumulate()">
#pragma GCC unroll 1
for (int tz = z_first[pz]; tz < z_first[pz + 1]; tz++) {
    const scalar *tap_inputs = inputs + z_image[tz] * image_blocks * INPUT_PITCH;
    ${register_tile.accumulate(row="INPUT_ROW({m})")}
}
</%def>
