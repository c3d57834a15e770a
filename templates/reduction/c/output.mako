## The last step of a normalization in C: its formula, and the store.

<%def name="emit()">
<% vectors = dialect.vectors(lanes) %>\
<% code = vectors.formula(problem.epilogue) %>\
#define ARRAY_PARAMETERS SIZES_PARAMETER, ${", ".join(dialect.parameters(arrays, written))}
#define ARRAYS SIZES, ${", ".join(arrays)}

/* Writes `count` outputs, at most LANES, from y[at + along] on. They lie in the same line as y[at]. */
INLINE void emit(ARRAY_PARAMETERS, uint32_t at, int along, vfloat ${vectors.variable("input0")}, int count) {
    % for name in arrays:
        (void)${name};
    % endfor
    % for name, index, step in operands:
        % if step:
            const vfloat ${vectors.variable(name)} =
                load_${dialect.buffers[name].dtype}(&${name}[${index}] + along, count);
        % else:
            const vfloat ${vectors.variable(name)} = splat(${vectors.element(name, index)});
        % endif
    % endfor
    % for statement in code.statements:
        ${statement}
    % endfor
    store_${problem.dtype}(y + at + along, ${code.result}, count);
}
</%def>
