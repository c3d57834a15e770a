## Vectors of elements as they lie in memory, and the place of a work item.
<%namespace name="common" file="../common.mako"/>
<%!
    def vector(scalar, lanes):
        return f"{scalar}{lanes}" if lanes > 1 else scalar

    def lane(name, at, lanes):
        return f"{name}.s{at:x}" if lanes > 1 else name
%>

<%def name="packs(lanes)">
${common.types()}
${access("pack", f"u{8 * size}", lanes)}
INLINE pack splat_pack(element value) { return (pack)(value); }
</%def>

## The vector type `name` with load_NAME and store_NAME, for addresses that are a multiple of its size.
<%def name="access(name, dtype, lanes)">
<%
    scalar, nbytes = dialect.type(dtype), int(dtype[1:]) // 8 * lanes
    word = vector("uint", nbytes // 4) if nbytes >= 4 else vector(scalar, lanes)
%>
typedef ${vector(scalar, lanes)} ${name};
% if target.has("cpu") and lanes > 1:
## A CPU driver may use the caller's own memory, however that is aligned.
INLINE ${name} load_${name}(__global const ${scalar} *from) { return vload${lanes}(0, from); }
INLINE void store_${name}(__global ${scalar} *to, ${name} v) { vstore${lanes}(v, 0, to); }
% else:
## GPU compilers split vloadn, and vectors of narrow elements, into several accesses.
INLINE ${name} load_${name}(__global const ${scalar} *from) { return as_${vector(scalar, lanes)}(*(__global const ${word} *)from); }
INLINE void store_${name}(__global ${scalar} *to, ${name} v) { *(__global ${word} *)to = as_${word}(v); }
% endif
</%def>

<%def name="places()">
enum { WIDTH = ${width}, LENGTH = ${length}, ROWS = ${groups.rows}, ITEM_ROWS = ${groups.item_rows} };

/* Which vector of a row this work item takes, and its rows. */
INLINE u32 item_vector(void) { return (u32)get_group_id(0) % ${groups.across} * ${groups.local[0]} + (u32)get_local_id(0); }
INLINE u32 item_row(u32 turn) {
    return ((u32)get_group_id(0) / ${groups.across} * ${groups.local[1]} + (u32)get_local_id(1)) * ITEM_ROWS + turn;
}
</%def>

## The body of a kernel that stores `call`, a pack made from `row` and `column`, to each vector of `y`.
## Vectors are aligned in the whole output, so one that starts in a row may end in the next.
<%def name="write_vectors(call)">\
    const u32 vector = item_vector();
    if (vector >= ${groups.vectors} || item_row(0) >= ROWS) return;
    __global element *out = (__global element *)y;
    /* All loads come before the first store, so that they are in flight together. */
    pack made[ITEM_ROWS];
    #pragma unroll
    for (u32 turn = 0; turn < ITEM_ROWS; turn++) {
        const u32 row = MIN(item_row(turn), ROWS - 1u);
% if length % width:
        const u32 column = MIN(vector * WIDTH + (0 - row * LENGTH) % WIDTH, LENGTH - 1u);
% else:
        const u32 column = vector * WIDTH;
% endif
        made[turn] = ${call};
    }
    #pragma unroll
    for (u32 turn = 0; turn < ITEM_ROWS; turn++) {
        const u32 row = item_row(turn), column = vector * WIDTH${" + (0 - row * LENGTH) % WIDTH" if length % width else ""};
        if (row >= ROWS || column >= LENGTH) continue;
        const u32 at = row * LENGTH + column;
<% whole, rest = divmod(groups.rows * length, width) %>\
% if rest:
        if (at == ${whole * width}) {
% for at in range(rest):
            out[at + ${at}] = ${lane("made[turn]", at, width)};
% endfor
            continue;
        }
% endif
        store_pack(out + at, made[turn]);
    }
</%def>
