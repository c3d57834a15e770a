## A C kernel's file. Its entry points get names that no other kernel, and no other export, has.
${unit.kernel.header}
#define KW_ENTRY(name) ${kw}_${unit.name}_##name

/* Kernels share their helpers and their signatures, and each uses only a part. */
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"

% if unit.architecture:
#ifdef __${unit.architecture}__
${unit.kernel.body}\
#endif
% else:
${unit.kernel.body}\
% endif
