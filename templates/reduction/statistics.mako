## The statistics, in C and OpenCL alike. gen/reduction/base.py explains summaries. Each statistic defines:
##
##   centre_start(), centre_term(x, first), centre_combine(a, b), centre_of(combined, first, count)
##       The first pass over a block, if the statistic has a centre. `first` is the block's first element.
##   total_start(), total_term(x, centre), total_combine(a, b)
##       The second pass.
##   merge(a, b), result(s)
##       A normalization's result is the factor for deviation(x, centre), or for a logarithm what is taken from that.

<%def name="declarations()">
<%include file="${dialect.vocabulary}" args="lanes=lanes, functions=True"/>

INLINE vfloat all_lanes(float value) { return ${dialect.vectors(lanes).splat("value")}; }

/* What is known of some elements of a set. */
typedef struct { vfloat centre, total, count; } summary;

${getattr(self, problem.statistic)()}

INLINE summary no_elements(void) {
    % if has_centre:
        const summary s = {centre_start(), total_start(), all_lanes(0)};
    % else:
        const summary s = {all_lanes(0), total_start(), all_lanes(0)};
    % endif
    return s;
}
</%def>

<%def name="sum()">
${_total("x")}
${_merge_totals()}
INLINE vfloat result(summary s) { return s.total; }
</%def>

<%def name="mean()">
${_total("x")}
${_merge_totals()}
INLINE vfloat result(summary s) { return s.total / s.count; }
</%def>

<%def name="l2()">
${_total("x * x")}
${_merge_totals()}
INLINE vfloat result(summary s) { return ${dialect.vectors(lanes).call("sqrt", "s.total")}; }
</%def>

<%def name="prod()">
INLINE vfloat total_start(void) { return all_lanes(1); }
INLINE vfloat total_term(vfloat x, vfloat centre) { (void)centre; return x; }
INLINE vfloat total_combine(vfloat a, vfloat b) { return a * b; }
${_merge_totals()}
INLINE vfloat result(summary s) { return s.total; }
</%def>

<%def name="log_sum()">
${_total("x")}
${_merge_totals()}
INLINE vfloat result(summary s) { return ${dialect.vectors(lanes).call("log", "s.total")}; }
</%def>

<%def name="max()">${_extreme(">", "-")}</%def>

<%def name="min()">${_extreme("<", "")}</%def>

<%def name="mean_square()">
${_total("x * x")}
${_merge_totals()}
${_inverse_deviation()}
INLINE vfloat deviation(vfloat x, vfloat centre) { (void)centre; return x; }
</%def>

<%def name="variance()">
/* The centre is the mean. It is summed about the block's first element, so constant data gives exactly that. */
INLINE vfloat centre_start(void) { return all_lanes(0); }
INLINE vfloat centre_term(vfloat x, vfloat first) { return x - first; }
INLINE vfloat centre_combine(vfloat a, vfloat b) { return a + b; }
INLINE vfloat centre_of(vfloat combined, vfloat first, vfloat count) { return first + combined / count; }

INLINE vfloat deviation(vfloat x, vfloat centre) { return x - centre; }
${_total("deviation(x, centre) * deviation(x, centre)")}

/* The pairwise update of a mean and a sum of squares. Either side may be empty. */
INLINE summary merge(summary a, summary b) {
    const vfloat count = a.count + b.count, apart = b.centre - a.centre;
    const vfloat share = ${dialect.vectors(lanes).pick("count > 0.0f", "b.count / count", "count")};
    const summary s = {a.centre + apart * share, a.total + b.total + apart * (apart * (a.count * share)), count};
    return s;
}
${_inverse_deviation()}
</%def>

<%def name="exponentials()">
${_exponentials("deviation")}
INLINE vfloat result(summary s) { return 1.0f / s.total; }
</%def>

<%def name="log_exponentials()">
${_exponentials("exponential")}
INLINE vfloat deviation(vfloat x, vfloat centre) { return x - centre; }
INLINE vfloat result(summary s) { return ${dialect.vectors(lanes).call("log", "s.total")}; }
</%def>

<%def name="log_sum_exp()">
<% vectors = dialect.vectors(lanes) %>\
${_exponentials("exponential")}
INLINE vfloat result(summary s) {
    const vfloat finite = s.centre + ${vectors.call("log", "s.total")};
    return ${vectors.pick(f"s.centre == {dialect.infinity}", "s.centre", "finite")};
}
</%def>

<%def name="extreme_place()">
<% vectors = dialect.vectors(lanes) %>\
/* What an element ranks as. A NaN wins, as infinity does. */
INLINE vfloat key(vfloat x) {
    return ${vectors.pick("x == x", "x" if search.largest else "-x", f"all_lanes({dialect.infinity})")};
}

/* The centre is the largest key. */
INLINE vfloat centre_start(void) { return all_lanes(-${dialect.infinity}); }
INLINE vfloat centre_term(vfloat x, vfloat first) { (void)first; return key(x); }
INLINE vfloat centre_combine(vfloat a, vfloat b) { return ${vectors.call("larger", "a", "b")}; }
INLINE vfloat centre_of(vfloat combined, vfloat first, vfloat count) { (void)first, (void)count; return combined; }

/* The total is the ${"last" if search.last else "first"} place that has it${"" if search.last else ", negated"}. */
INLINE vfloat total_start(void) { return centre_start(); }
INLINE vfloat total_term(vfloat x, vfloat centre) {
    return ${vectors.pick("key(x) == centre", "all_lanes(0)", "total_start()")};
}
INLINE vfloat total_combine(vfloat a, vfloat b) { return centre_combine(a, b); }
INLINE vfloat placed(vfloat total, vfloat place) { return total ${"+" if search.last else "-"} place; }

INLINE summary merge(summary a, summary b) {
    const vfloat of_a = ${vectors.pick("a.centre < b.centre", "total_start()", "a.total")};
    const vfloat of_b = ${vectors.pick("b.centre < a.centre", "total_start()", "b.total")};
    const summary s = {centre_combine(a.centre, b.centre), total_combine(of_a, of_b), a.count + b.count};
    return s;
}
INLINE vfloat result(summary s) { return ${"" if search.last else "-"}s.total; }
</%def>

## A search counts places from the start of a block or a part. This statement moves a total on by `places`.
<%def name="move(total, places)">\
% if search:
${total} = placed(${total}, ${places});\
% endif
</%def>

## A normalization's output, from an element's deviation and its set's result.
<%def name="rescaled(deviation, result)">\
${deviation} ${"-" if problem.statistic == "log_exponentials" else "*"} ${result}\
</%def>

<%def name="_exponentials(term)">
/* The centre is the maximum, so no exponential overflows. It is never minus infinity, even in a masked block. */
INLINE vfloat centre_start(void) { return all_lanes(-0x1.fffffep127f); }
INLINE vfloat centre_term(vfloat x, vfloat first) { (void)first; return x; }
INLINE vfloat centre_combine(vfloat a, vfloat b) { return ${dialect.vectors(lanes).call("larger", "b", "a")}; }
INLINE vfloat centre_of(vfloat combined, vfloat first, vfloat count) { (void)first, (void)count; return combined; }

INLINE vfloat ${term}(vfloat x, vfloat centre) {
    return ${dialect.vectors(lanes).call("exp_nonpositive", "x - centre")};
}
${_total(f"{term}(x, centre)")}

/* Both totals are rescaled to the larger maximum. */
INLINE summary merge(summary a, summary b) {
    const vfloat centre = centre_combine(a.centre, b.centre);
    const vfloat total = a.total * ${term}(a.centre, centre) + b.total * ${term}(b.centre, centre);
    const summary s = {centre, total, a.count + b.count};
    return s;
}\
</%def>

<%def name="_total(term)">\
INLINE vfloat total_start(void) { return all_lanes(0); }
INLINE vfloat total_term(vfloat x, vfloat centre) { (void)centre; return ${term}; }
INLINE vfloat total_combine(vfloat a, vfloat b) { return a + b; }\
</%def>

<%def name="_extreme(beyond, sign)">
/* A NaN wins. */
INLINE vfloat total_start(void) { return all_lanes(${sign}${dialect.infinity}); }
INLINE vfloat total_term(vfloat x, vfloat centre) { (void)centre; return x; }
INLINE vfloat total_combine(vfloat a, vfloat b) {
    return ${dialect.vectors(lanes).pick(f"((a {beyond} b) | (a != a))", "a", "b")};
}
${_merge_totals()}
INLINE vfloat result(summary s) { return s.total; }
</%def>

<%def name="_merge_totals()">\
INLINE summary merge(summary a, summary b) {
    const summary s = {a.centre, total_combine(a.total, b.total), a.count + b.count};
    return s;
}\
</%def>

<%def name="_inverse_deviation()">\
INLINE vfloat result(summary s) {
    const vfloat variance = s.total / s.count + ${dialect.number(problem.epsilon)};
    return 1.0f / ${dialect.vectors(lanes).call("sqrt", "variance")};
}\
</%def>
