## Defines those of OpenCL's types and functions that a kernel names. gen/dialects/cuda_words.py lists them.
<%page args="names"/>\
<%! from kernelwright.gen.dialects.cuda_words import Words %>\
<% words = Words(names) %>\
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
static_assert(sizeof(long) == 8, "long must have 64 bits");
% if words.has_vectors:

<%include file="vector.mako"/>
% endif

${"\n".join(words.definitions)}
