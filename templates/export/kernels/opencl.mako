## An OpenCL kernel's file: its source as a C string.
${unit.kernel.header}
const char ${kw}_${unit.name}_source[] =
% for line in unit.kernel.body.split("\n"):
    ${text(line + "\n")}
% endfor
    ;
