## The kernels that bring the weights and the input into the form that the tensor-core kernel reads.
<%! from kernelwright.gen.expressions import Expr %>
<%namespace name="pack_weights" file="../pack_weights.mako"/>
<%namespace name="arithmetic" file="../${context['arithmetic_file']}"/>

<%def name="kernels()" filter="trim">
${weight_layout()}

${pack_weights.kernel(
    column="slot_column(slot)",
    address="packed + block * (CHUNK_CHANNELS * TILE_COLUMNS) + slot_offset(slot, channel)",
    value=tiles.arithmetic.packed_weight,
)}

${arithmetic.setup_kernels()}

% if tiles.repacks and not reading.ahead:
    ${repack_input()}
% endif
</%def>

<%def name="weight_layout()" filter="trim">
// A slot is a column as the mmas see it. Of each mma's 8 slots, a lane gets the sums of two: 2 * (lane % 4) and the
// next. Stores of two would be narrow, so packing permutes the columns until a lane has runs of RUN adjacent ones.
enum { RUN = ${tiles.run} };

// The column of a lane's jth sum, within the warp's columns.
static inline uint sum_column(uint j, uint lane) { return (j / RUN * 4 + lane % 4) * RUN + j % RUN; }

// The column that a slot holds, both within the tile.
static inline uint slot_column(uint slot)
{
    return slot / WARP_COLUMNS * WARP_COLUMNS + sum_column(slot % WARP_COLUMNS / MMA_COLUMNS * 2 + slot % 2, slot / 2);
}

// A lane's fragment of one mma's weights is 8 bytes. One load reads those of FRAGMENTS_PER_LOAD mmas side by side.
// A column has COLUMN_LOADS loads in MMA_BYTES of depth, and a step's block of weights has BLOCK_LOADS.
typedef uint${2 * tiles.fragments_per_load} WeightLoad;
enum { FRAGMENTS_PER_LOAD = sizeof(WeightLoad) / 8, COLUMN_LOADS = MMA_BYTES / sizeof(WeightLoad) };
enum { BLOCK_LOADS = TILE_COLUMNS * STEP_BYTES / sizeof(WeightLoad) };

// Where a weight lies in its block. The block holds the fragments in the order of their loads: by 32 bytes of depth,
// by mma, and by lane. Lane 4 * slot + n has word n of each half of the slot's 32 bytes.
static inline uint slot_offset(uint slot, uint channel)
{
    const uint byte = channel * ELEMENT_BYTES, mma = slot / MMA_COLUMNS, lane = slot % MMA_COLUMNS * 4 + byte / 4 % 4;
    const uint fragment = (mma / FRAGMENTS_PER_LOAD * 32 + lane) * FRAGMENTS_PER_LOAD + mma % FRAGMENTS_PER_LOAD;
    const uint fragment_start = byte / MMA_BYTES * (MMA_BYTES * TILE_COLUMNS) + fragment * 8;
    return (fragment_start + byte / 16 % 2 * 4 + byte % 4) / ELEMENT_BYTES;
}
</%def>

<%def name="repack_input()" filter="trim">
<% bits, strides = dialect.vectors(tiles.vector_channels, tiles.element_bits), gemm.input.strides %>
<% pixels = divisor("PIXELS", source.pixels) %>
// Copies x to NHWC, with each group's channels padded to whole vectors of 16 bytes. A work item writes one vector, and
// two neighbours write a pair: 32 bytes, which is what the memory system moves at once.
${dialect.constants(X_STRIDE_N=strides.n, X_STRIDE_C=strides.c)}
${dialect.constants(X_STRIDE_W=strides.sides[-1], PIXELS=source.pixels)}
enum { GROUP_VECTORS = STORED_CHANNELS / VECTOR_CHANNELS, GROUP_PAIRS = (GROUP_VECTORS + 1) / 2 };

${dialect.begin("repack_input")}
    const uint item = get_global_id(0);
    const uint image = ${Expr("item") // divisor("2 * GROUP_PAIRS * GROUPS * PIXELS", tiles.repack_items)};
    % if problem.layout == "NHWC":
        const uint pair = item / 2 % (GROUP_PAIRS * GROUPS);
        const uint pixel = ${Expr("item / (2 * GROUP_PAIRS * GROUPS)") % pixels};
    % else:
        const uint pixel = ${Expr("item / 2") % pixels};
        const uint pair = ${Expr("item / 2") // pixels % "GROUP_PAIRS * GROUPS"};
    % endif
    const uint group = pair / GROUP_PAIRS, vector = pair % GROUP_PAIRS * 2 + item % 2;
    if (image >= BATCH || vector >= GROUP_VECTORS)
        return;

    const uint pixel_start = image * X_STRIDE_N + pixel * X_STRIDE_W;
    const uint first = pixel_start + (group * IN_CHANNELS + vector * VECTOR_CHANNELS) * X_STRIDE_C;
    __global const ${bits.scalar} *from = (__global const ${bits.scalar} *)x + first;
    ${bits.type} values = 0;
    % for lane in range(tiles.last_vector_channels):
        ${bits.lane("values", lane)} = from[${Expr("X_STRIDE_C") * lane}];
    % endfor
    % if tiles.lanes_past_last_vector:
        // A group's last vector ends here, and keeps zeros in its other lanes.
        % for lane in tiles.lanes_past_last_vector:
            if (vector < GROUP_VECTORS - 1)
                ${bits.lane("values", lane)} = from[${Expr("X_STRIDE_C") * lane}];
        % endfor
    % endif
    __global uint4 *vectors = (__global uint4 *)repacked;
    vectors[((image * PIXELS + pixel) * GROUPS + group) * GROUP_VECTORS + vector] = as_uint4(values);
}
</%def>
