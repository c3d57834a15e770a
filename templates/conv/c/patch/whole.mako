## The input is one tensor, which is copied as it is. assembled.mako has the same two defs.

<%def name="definitions()">
/* Describes the tensor that copy_pixels reads: its channels, and how many scalars of each pixel are copied. */
struct source { int channels, depth; };
#define AFTER_PROLOGUE(from, channel) ((void)(channel), from)
</%def>

## Copies the pixels of the image n that start at `pixel` and fill the columns from `first` up to `end`.
<%def name="copy_run()">
const struct source source = {IN_CHANNELS, PATCH_DEPTH};
copy_pixels(
    SIZES, to + PATCH_AT(first, 0), ${schedule.shape.source}, source, INPUT_AT(n, channel, pixel), end - first, zero);
</%def>
