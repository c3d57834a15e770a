${unit.kernel.header}
% if unit.kernel.language == "c":
#define KW_ENTRY(name) ${kw}_${unit.name}_${"##"}name

/* Kernels share their helpers and their signatures, and each uses only a part. */
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"

% if unit.architecture:
#ifdef __${unit.architecture}__
% endif
${unit.kernel.body}\
% if unit.architecture:
#endif
% endif
% else:
const char ${kw}_${unit.name}_source[] =
% for line in unit.kernel.body.split("\n"):
    ${text(line + "\n")}${";" if loop.last else ""}
% endfor
% endif
