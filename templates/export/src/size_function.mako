## The body of a C function that runs a SizeFunction of gen/export/size_functions.py. It has the parameter `sizing`.
<%def name="statements(function)">\
% for line in function.lines:
    % if line.result:
    const int64_t ${line.result} = ${kw}_size_${line.function}(sizing, ${", ".join(line.operands)});
    % else:
    if (!${kw}_size_holds(sizing, ${", ".join(line.operands)},
            ${text(line.demand)}))
        return false;
    % endif
% endfor
% for store in function.stores:
    ${store.target} = ${kw}_size_to_${store.type}(sizing, ${store.value});
% endfor
    return true;
</%def>
