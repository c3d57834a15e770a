## Words, and how they are read from the input, made from weights and multiplied. See gen/conv/c/arithmetic.py.
<%namespace name="vector" file="/dialects/c/vector.mako"/>

<%def name="vocabulary()">
<%
    kind = design.math
    dot = kind.raw_bytes
    # The byte dot product takes unsigned inputs on x86 and signed ones on Arm; flipping the top bit converts.
    flip = 0x80 if dot and (problem.dtype == "u8") == target.has("neon") else 0
    register = "v" if target.has("avx512f") else "x"
%>
${vector.basics(design.lanes)}
${vector.elements(problem.dtype, design.lanes)}
% if design.stream:
${vector.streaming(design.lanes)}
% endif
${vector.transposition(design.lanes)}

typedef ${dialect.type(problem.dtype)} element;
typedef ${dialect.type(kind.dtype)} word; /* ${kind.name} */
typedef ${"vuint" if problem.quantized else "vfloat"} vword;
enum { WORD_CHANNELS = ${kind.channels} };

INLINE vword load_words(const word *from) { return (vword)load(from); }
INLINE void store_words(word *to, vword v) { store(to, (vfloat)v); }
INLINE vword splat_word(word value) { return value - (vword){0}; }

INLINE vword multiply_add(vword sum, vword inputs, vword weights) {
% if not problem.quantized and target.has("fma"):
    /* Left to choose among the instruction's three forms, GCC moves sums between registers and spills some. */
    __asm__("vfmadd231ps %2, %1, %0" : "+${register}"(sum) : "${register}"(inputs), "${register}"(weights));
    return sum;
% elif kind.channels == 1:
    return sum + inputs * weights;
% elif target.has("neon"):
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(inputs), "w"(weights));
    return sum;
% elif target.has("avx512vnni"):
    __asm__("${"vpdpbusd" if dot else "vpdpwssd"} %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights));
    return sum;
% elif target.has("avx2"):
    /* One statement, or the compiler would gather all products before adding any, and run out of registers. */
    vword products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+${register}"(sum), "=&${register}"(products) : "${register}"(inputs), "${register}"(weights));
    return sum;
% else:
    __asm__("pmaddwd %1, %0" : "+x"(inputs) : "x"(weights));
    return sum + inputs;
% endif
}

/* The word that stands for a real 0, given the input's zero point. */
% if dot:
INLINE word padding_word(int zero) { return ((zero ^ ${flip}) & 0xff) * 0x01010101u; }
% else:
INLINE word padding_word(int zero) { (void)zero; return 0; }
% endif

/* LANES words from adjacent channels. */
INLINE vword words_of_pixel(const element *from, int zero) {
% if not problem.quantized:
    (void)zero;
    return load_${problem.dtype}(from, LANES);
% elif dot:
    (void)zero;
    return (vword)load(from) ^ ${flip * 0x01010101}u;
% elif kind.channels == 2:
    typedef element bytes __attribute__((vector_size(2 * LANES)));
    typedef int16_t shorts __attribute__((vector_size(4 * LANES)));
    bytes raw;
    memcpy(&raw, from, sizeof raw);
    return (vword)(__builtin_convertvector(raw, shorts) - (int16_t)zero);
% else:
    return (vword)(load_${problem.dtype}(from, LANES) - zero);
% endif
}

/* LANES adjacent pixels of one channel, in the bits that the word's channel `slot` has. */
INLINE vword words_of_plane(const element *from, int slot, int zero) {
% if kind.channels == 1:
    (void)slot;
    return words_of_pixel(from, zero);
% elif dot:
    (void)zero;
    return ((vword)(load_${problem.dtype}(from, LANES) ^ ${flip}) & 0xff) << 8 * slot;
% else:
    return ((vword)(load_${problem.dtype}(from, LANES) - zero) & 0xffff) << 16 * slot;
% endif
}
</%def>

<%def name="table(name, values)">\
<% values = list(values) or [0] %>\
static const int ${name}[] = {${",\n    ".join(", ".join(map(str, values[i:i + 16])) for i in range(0, len(values), 16))}};\
</%def>

## The index of each list's first item, were the lists laid end to end, and then their total.
<%def name="firsts(name, lists)">\
<% import itertools %>${table(name, itertools.accumulate(map(len, lists), initial=0))}\
</%def>

## Adds `depth` rows of a panel to the register tile sum{cell}_{vector}. The text `inputs` gives the words of
## cell {m}. If the weights do not stay in the cache, each call fetches its share of the next panel meanwhile.
<%def name="accumulate(depth, inputs, calls)">\
<%
    unroll = 4 if depth >= 8 else 1
    share = round_up(ceil_div(unroll * design.panel, calls), 4)
%>\
% for start, end, step in ((0, depth - depth % unroll, unroll), (depth - depth % unroll, depth, 1)):
% if start < end:
#pragma GCC unroll 1
    for (ptrdiff_t k = ${start}; k < ${end}; k += ${step}, panel += ${step * design.panel}) {
% if design.prefetches and step > 1:
% for line in range(0, share, 16):
        __builtin_prefetch((const void *)(ahead + ${4 * line}), 0, 2);
% endfor
        ahead += ${4 * share};
% endif
% for u in range(step):
        {
% if design.vectors <= design.cells:
% for v in range(design.vectors):
            const vword w${v} = load_words(panel + ${u * design.panel + v * design.lanes});
% endfor
% for m in range(design.cells):
            const vword x${m} = splat_word(${inputs.format(m=m)}[k + ${u}]);
% for v in range(design.vectors):
            sum${m}_${v} = multiply_add(sum${m}_${v}, x${m}, w${v});
% endfor
% endfor
% else:
% for m in range(design.cells):
            const vword x${m} = splat_word(${inputs.format(m=m)}[k + ${u}]);
% endfor
% for v in range(design.vectors):
            const vword w${v} = load_words(panel + ${u * design.panel + v * design.lanes});
% for m in range(design.cells):
            sum${m}_${v} = multiply_add(sum${m}_${v}, x${m}, w${v});
% endfor
% endfor
% endif
        }
% endfor
    }
% endif
% endfor
</%def>
