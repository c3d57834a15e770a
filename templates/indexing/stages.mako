## What every template in this folder stands on. See gen/indexing/stages.py.

## Names for the integer types, and for the elements as they lie in memory.
<%def name="declarations(lanes=4, functions=False)">
<%include file="${dialect.vocabulary}" args="lanes=lanes, functions=functions"/>
typedef ${dialect.type("i32")} i32;
typedef ${dialect.type("u32")} u32;
typedef ${dialect.int64} i64;
typedef ${dialect.uint64} u64;
typedef ${dialect.type(dtype.name)} element;
/* For moving an element without reading it. */
typedef ${dialect.type(dtype.bits)} bits;
#define GLOBAL ${dialect.global_}
</%def>

## read and write convert between an element and a `value`, which kernels compute in.
<%def name="reading()">
typedef ${dialect.type(dtype.wide)} value;
INLINE value read(GLOBAL const element *x, int at) { return ${dialect.vectors(4, dtype.wide).element("x", "at")}; }
</%def>

<%def name="writing()">
INLINE void write(GLOBAL element *y, int at, value v) {
    % if dtype.is_float and dtype.is_narrow:
        const vfloat lanes = ${dialect.vectors(4).splat("v")};
        ${dialect.vectors(4).store("y", "at", "lanes", 1)}
    % else:
        y[at] = ${"v != 0" if dtype.name == "bool" else "(element)v"};
    % endif
}
</%def>

## What an element ranks as, where a NaN counts as the infinity that has this sign.
<%def name="key(sign)">
INLINE value key(GLOBAL const element *x, int at) {
    % if dtype.is_float:
        const value v = read(x, at);
        return v == v ? v : ${sign}${dialect.infinity};
    % else:
        return read(x, at);
    % endif
}
</%def>

<%def name="combination(operation)">
% if operation in ("max", "min"):
    INLINE value combine(value a, value b) {
        return a ${">" if operation == "max" else "<"} b${" || a != a" if dtype.is_float else ""} ? a : b;
    }
% elif dtype.is_float:
    INLINE value combine(value a, value b) { return a ${"*" if operation == "prod" else "+"} b; }
% else:
    <% unsigned = "u64" if dtype.itemsize == 8 else "u32" %>\
    /* Unsigned arithmetic wraps round. */
    INLINE value combine(value a, value b) {
        return (value)((${unsigned})a ${"*" if operation == "prod" else "+"} (${unsigned})b);
    }
% endif
</%def>

## A stage's function. The caller's body runs for each `row` of a unit.
<%def name="each_row(function)">
${dialect.begin(function)}
    const int unit = (int)${dialect.grid_index};
    ${_rows(divisions[function], caller.body)}
}
</%def>

## The same, where the body also takes the columns from `begin` up to `end`.
<%def name="each_piece(function)">
<% division = divisions[function] %>
${dialect.begin(function)}
    const int unit = (int)${dialect.grid_index}, begin = ${division.first_column};
    const int end = MIN(begin + ${division.longest_piece}, ${division.stage.width});
    ${_rows(division, caller.body)}
}
</%def>

## For a stage of one row. The body runs for each element `at` of a unit.
<%def name="each_element(function)">
<% division = divisions[function] %>
${dialect.begin(function)}
    const int unit = (int)${dialect.grid_index}, begin = ${division.first_element};
    const int end = MIN(begin + ${division.longest_piece}, ${division.stage.width});
    for (int at = begin; at < end; at++) {
        ${caller.body()}
    }
}
</%def>

<%def name="_rows(division, body)">
    const int first_row = ${division.first_row}, end_row = MIN(first_row + ${division.batch}, ${division.stage.rows});
    for (int row = first_row; row < end_row; row++) {
        ${body()}
    }
</%def>
