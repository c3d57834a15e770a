## A CUDA kernel's file: its machine code and its PTX. `kernelwright generate` writes the source that they came from.
${unit.kernel.header}
_Alignas(16) const char ${kw}_${unit.name}_machine_code[] =
% for start in range(0, len(unit.compiled.machine_code), 32):
    ${data(unit.compiled.machine_code[start : start + 32])}
% endfor
    ;

const char ${kw}_${unit.name}_source[] =
% for line in unit.compiled.assembly.split("\n"):
    ${text(line + "\n")}
% endfor
    ;
