## From a grid's coordinates to the taps of their pixels, in both languages. A lane is a pixel.
## The caller declares vfloat, vint, and whole_numbers, which converts the first to the second.

<%def name="functions(vectors)">
/* An image of x has AREA pixels, and one of y has PIXELS. Each of those is a weighted sum of TAPS inputs. */
${dialect.constants(**extents)}
enum { AXIS_TAPS = ${problem.axis_taps} };

/* NaN becomes `low`. */
INLINE vfloat within(vfloat v, float low, float high) {
    v = ${vectors.pick("v > low", "v", vectors.splat("low"))};
    return ${vectors.pick("v < high", "v", vectors.splat("high"))};
}

/* The offset of an input, or -1 for a zero in the padding, and its weight. */
typedef struct { vint offset; vfloat weight; } tap;

INLINE tap combined(tap a, tap b) {
    const tap both = {(a.offset + b.offset) | (a.offset | b.offset) >> 31, a.weight * b.weight};
    return both;
}

/* The taps along an axis of `side` inputs that lie `stride` apart. */
INLINE void find_taps(vfloat coordinate, int side, int stride, tap *taps) {
    const float last = (float)(side - 1), span = ${"last" if problem.align_corners else "(float)side"};
    const vfloat scaled = within((coordinate + 1.0f) * (0.5f * span), -${dialect.number(far)}, ${dialect.number(far)});
    const vfloat position = ${"scaled" if problem.align_corners else "scaled - 0.5f"};
    ${weigh(vectors)}
    % if problem.padding == "reflection":
        /* The input and its mirror image repeat. */
        const float period = span > 0 ? 2 * span : 1;
        first -= period * ${vectors.call("floor", "first * (1 / period)")};
    % endif
    ${dialect.unroll} 4
    for (int i = 0; i < AXIS_TAPS; i++) {
        vfloat at = first + (float)i;
        ${place(vectors)}
    }
}
</%def>

## Sets the weights, and declares `first`, the place of the first tap.
<%def name="weigh(vectors)">
    % if problem.mode == "nearest":
        vfloat first = ${vectors.call("rint", "position")};
        taps[0].weight = ${vectors.splat("1.0f")};
    % else:
        vfloat first = ${vectors.call("floor", "position")};
        const vfloat t = position - first, u = 1.0f - t;
    % endif
    % if problem.mode == "linear":
        taps[0].weight = u, taps[1].weight = t;
    % elif problem.mode == "cubic":
        const float a = ${dialect.number(cubic_a)};
        taps[0].weight = a * t * u * u, taps[1].weight = ((a + 2) * t - (a + 3)) * t * t + 1.0f;
        taps[3].weight = a * u * t * t, taps[2].weight = ((a + 2) * u - (a + 3)) * u * u + 1.0f;
        first -= 1.0f;
    % endif
</%def>

<%def name="place(vectors)">
    % if problem.padding == "reflection":
        at = ${vectors.pick("at < 0.0f", "at + period", "at")};
        at = ${vectors.pick("at >= period", "at - period", "at")};
        at = ${vectors.pick("at >= period", "at - period", "at")};
        at = ${vectors.pick("at > last", "period - at" if problem.align_corners else "period - 1.0f - at", "at")};
    % endif
    const vfloat inside = within(at, 0, last);
    taps[i].offset = whole_numbers(inside) * stride;
    % if problem.padding == "zeros":
        taps[i].offset |= whole_numbers(${vectors.pick("inside == at", vectors.splat("0.0f"), vectors.splat("-1.0f"))});
    % endif
</%def>

## Declares along_x and the other axes' taps, from the variables x_coordinate and so on.
<%def name="along_each_axis()">
    % for axis in axes:
        tap along_${axis.name}[AXIS_TAPS];
        find_taps(${axis.name}_coordinate, ${axis.side}, ${axis.stride}, along_${axis.name});
    % endfor
</%def>

## Declares `found`, the tap of that number among all TAPS.
<%def name="numbered(number)">
    tap found = along_x[${Expr(number) % problem.axis_taps}];
    % for axis in axes[1:]:
        <% place = Expr(number) // problem.axis_taps ** (loop.index + 1) % problem.axis_taps %>\
        found = combined(found, along_${axis.name}[${place}]);
    % endfor
</%def>
