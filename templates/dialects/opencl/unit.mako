## A whole OpenCL file. ADVANCE moves a buffer's pointer to its data, by the byte offset that the launch passes.
% if dialect.has_offsets and target.has("sm_80"):
## The compiler would fold a plain `x += n` into every later address. On an H100 that made some kernels 25% slower.
#ifndef PTX_PROVIDED
#define ADVANCE(p, type, bytes) __asm__("add.u64 %0, %0, %1;" : "+l"(p) : "l"(bytes))
#endif
% elif dialect.has_offsets:
#define ADVANCE(p, type, bytes) p = (__global type *)((__global const char *)p + bytes)
% endif
<%include file="helpers.mako"/>
% if dialect.open_sizes:
<%include file="/dialects/sizes.mako"/>
% endif
${body}
