<%namespace name="opencl" file="packs.mako"/>
<%namespace name="common" file="../common.mako"/>
${opencl.packs(width)}
${opencl.places()}
% for given, source in sources.items():
<%
    suffix, run = f"_{given[0]}x{given[1]}" if given else "", source.run
    checks = [f"row_has_source{suffix}(row)"] * bool(source.row_valid)
    checks += [f"cell_has_source{suffix}(row, column / {run})"] * bool(source.cell_valid)
    offset = f"start + cell_offset{suffix}(column / {run}) + column % {run}" if run > 1 else f"start + cell_offset{suffix}(column)"
    whole = run % width == 0
%>
${common.source_functions(source, suffix)}

INLINE ${"pack" if whole else "element"} fetch${suffix}(__global const element *x, element zero, u32 row, u32 start, u32 column) {
% if checks:
    if (!(${" && ".join(checks)})) return ${"splat_pack(zero)" if whole else "zero"};
% endif
    return ${f"load_pack(x + ({offset}))" if whole else f"x[{offset}]"};
}

INLINE pack gather${suffix}(__global const element *x, element zero, u32 row, u32 column) {
    const u32 start = row_start${suffix}(row);
% if whole:
    return fetch${suffix}(x, zero, row, start, column);
% elif length % width == 0:
    return (pack)(
% for at in range(width):
        fetch${suffix}(x, zero, row, start, column + ${at})${");" if loop.last else ","}
% endfor
% else:
    const u32 next = MIN(row + 1, ROWS - 1u), next_start = row_start${suffix}(next), room = LENGTH - column;
    return (pack)(
% for at in range(width):
        fetch${suffix}(x, zero, ${at} < room ? row : next, ${at} < room ? start : next_start, ${at} < room ? column + ${at} : ${at} - room)${");" if loop.last else ","}
% endfor
% endif
}
% endfor
<%
    arguments = "((__global const element *)x, zero, row, column)"
    calls = [f"gather_{given[0]}x{given[1]}{arguments}" if given else f"gather{arguments}" for given in sources]
    tests = [f"block[0] == {given[0]} && block[1] == {given[1]}" for given in sources if given]
%>
${dialect.begin("gather_rows")}
% if tests:
    if (!(${" || ".join(f"({test})" if len(tests) > 1 else test for test in tests)})) return;
% endif
    const element zero = ${common.zero()};
${opencl.write_vectors("".join(f"{test} ? {call}\n            : " for test, call in zip(tests, calls[:-1])) + calls[-1])}\
}
