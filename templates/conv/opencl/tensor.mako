<%inherit file="unit.mako"/>
<%namespace name="v" file="vector.mako"/>
<%namespace name="epilogue" file="epilogue.mako"/>
<%namespace name="products" file="gemm.mako"/>
<%namespace name="results" file="results.mako"/>
<%namespace name="ptx" file="ptx.mako"/>
<%namespace name="operands" file="tensor_operands.mako"/>
<%
    down, across, deep, items = tiles.down, tiles.across, tiles.deep, tiles.items
    pieces, paired = step_bytes // 16, 2 - across % 2
    refills = tiling.most_steps >= stages
    asymmetric = problem.quantized and not problem.weight_symmetric
    mma = f"mma_{problem.dtype}_{problem.weight_dtype}" if problem.quantized else "mma_f16" if problem.dtype == "f16" else "mma_tf32"
%>

## Declares where the next step's operands come from, and the `stage` that they go to.
<%def name="begin_fetch(buffer)" filter="trim">
<% source, pieces = tiles.source, step_bytes // 16 %>
__local uint4 *stage = memory + ${buffer} * ${tiles.stage_bytes // 16};
const uint channel = chunk * ${tiling.channels} + item % ${pieces} * ${16 // tiles.element_bytes}, tap = dy * ${source.y} + dx * ${source.x} + channel;
% if local_weights:
__global const uint4 *filters = (__global const uint4 *)packed + (block * ${tiling.columns * pieces} + item);
% endif
</%def>

## Starts those copies c, of `count`, for which `due(count)` holds.
<%def name="copy(due)" filter="trim">
<%
    items, pieces = tiles.items, step_bytes // 16
    input_pieces, weight_pieces = tiling.rows * pieces, tiling.columns * pieces
    tail = f" & (channel < {tiles.group_channels})" if tiles.group_channels % tiling.channels else ""
    start = "copy_cached" if cached else "copy_streamed"
%>
#pragma unroll
for (int c = 0; c < ${tiles.input_copies}; ++c) {
    __local uint4 *to = stage + swizzled(item / ${pieces} + c * ${items // pieces}, item % ${pieces});
    __global const ${dialect.type(problem.dtype)} *from = ${source_name} + (places[c].offset + tap);
    const bool inside = in_input(places[c], dy, dx)${tail};
    if (${due(tiles.input_copies)}${f" && item < {input_pieces}" if input_pieces < items else ""}) {
% if problem.quantized:
        ${start}(to, inside ? from : padding, true);
% else:
        ${start}(to, from, inside);
% endif
    }
}
% if local_weights:
#pragma unroll
for (int c = 0; c < ${ceil_div(weight_pieces, items)}; ++c) {
    if (${due(ceil_div(weight_pieces, items))}${f" && item + c * {items} < {weight_pieces}" if weight_pieces % items else ""})
        copy_streamed(stage + ${input_pieces} + item + c * ${items}, filters + c * ${items}, true);
}
% endif
</%def>

## Row i of the instructions, with the operands a and b.
<%def name="multiply(mma)" filter="trim">
% if tiles.compensated:
const uint4 terms = (uint4)(${", ".join(f"input_terms(a[i].{lane})" for lane in "xyzw")});
% elif problem.precision == "tf32":
a[i] = (uint4)(${", ".join(f"round_to_tf32(as_float(a[i].{lane}))" for lane in "xyzw")});
% elif problem.quantized and not problem.weight_symmetric:
input_totals[i] = ${mma}(a[i], (uint2)0x01010101, input_totals[i]);
% endif
#pragma unroll
for (int j = 0; j < ${tiles.across}; ++j) {
% if tiles.compensated:
    // The tensor cores' own additions truncate, which over a long sum would lose what was gained.
    const float4 lost = mma_bf16(terms, (uint2)(weight_terms(b[j].x), weight_terms(b[j].y)), (float4)0);
    totals[i][j] += mma_tf32(a[i], b[j], lost);
% else:
    totals[i][j] = ${mma}(a[i], b[j], totals[i][j]);
% endif
}
</%def>

## Reads the warp's weights for the kth 32 bytes of a step from `weights`, into the array `to`.
<%def name="load_weights(to, paired)" filter="trim">
#pragma unroll
for (int j = 0; j < ${tiles.across}; j += ${paired}) {
    const uint${2 * paired} loaded = weights[(k * ${tiling.columns} + j * 8) * ${4 // paired}];
    ${to}[j] = loaded.xy;
% if paired == 2:
    ${to}[j + 1] = loaded.zw;
% endif
}
</%def>

<%def name="prefetch_weights(paired)" filter="trim">
#pragma unroll
for (int k = 0; k < ${tiles.deep}; ++k) {
    ${load_weights("coming[k]", paired)}
}
weights += ${tiling.columns * step_bytes // (8 * paired)};
</%def>

<%def name="take_operands()" filter="trim">
#pragma unroll
for (int i = 0; i < ${tiles.down}; ++i)
    a[i] = next_a[i];
#pragma unroll
for (int j = 0; j < ${tiles.across}; ++j)
    b[j] = next_b${"" if local_weights else "[k]"}[j];
</%def>

${ptx.primitives([mma, "mma_bf16"] if tiles.compensated else [mma])}
${products.indexing(tiles.source, tiles.group_channels)}
${operands.pack(paired)}
% if tiles.repacks:
${operands.repack_input()}
% endif

// Where a piece of 16 bytes lies in a stage. The same piece of eight successive rows must span all the banks.
static inline uint swizzled(uint row, uint piece) { return row * ${pieces} + (piece ^ row / ${max(1, 8 // pieces)} % ${min(8, pieces)}); }

% if tiles.compensated:
// The tensor cores ignore a float's last 13 bits. The two terms that this loses, rest(x) * w + x * rest(w),
// are so small that one product in bf16 gives them both.
static inline float rest(uint bits) { return as_float(bits) - as_float(bits & 0xffffe000); }
static inline uint input_terms(uint bits) { return pair_of_bf16(rest(bits), as_float(bits)); }
static inline uint weight_terms(uint bits) { return pair_of_bf16(as_float(bits), rest(bits)); }
% endif

${dialect.begin("convolve")}
    __local uint4 memory[${tiles.local_bytes // 16}];
    ${products.work_group()}
    ${products.first_step()}
    const uint lane = get_local_id(0), warp = get_local_id(1), item = warp * 32 + lane;
    const uint warp_column = warp % ${warps_across} * ${warp_columns}, warp_row = warp / ${warps_across} % ${warps_down} * ${warp_rows};
    const uint part = ${f"warp / {warps_across * warps_down}" if warps_deep > 1 else 0};
% if problem.quantized:
    __global const int ${", ".join(f"*{name} = corrections + {span.start}" for name, span in gathered.items())};
    __global const ${dialect.type(problem.dtype)} *padding = (__global const ${dialect.type(problem.dtype)} *)(corrections + ${tiles.all_columns});
% endif
    Place places[${tiles.input_copies}];
    #pragma unroll
    for (int i = 0; i < ${tiles.input_copies}; ++i)
        places[i] = input_place(product, row_tile * ${tiling.rows} + item / ${pieces} + i * ${items // pieces});
    const uint own_weights = (part * ${deep * tiling.columns} + warp_column) * ${4 // paired} + lane;
% if not local_weights:
    __global const uint${2 * paired} *weights = (__global const uint${2 * paired} *)packed + (block * ${tiling.columns * step_bytes // (8 * paired)} + own_weights);
    uint2 coming[${deep}][${across}];
    if (steps > 0) {
        ${prefetch_weights(paired)}
    }
% endif

    // Every step ends a batch, even an empty one, so that waiting can count them.
    #pragma unroll
    for (int step = 0; step < ${stages - 1}; ++step) {
        if (step < steps) {
            ${begin_fetch("step")}
            ${copy(lambda count: "true")}
            ${products.next_step()}
        }
        end_batch_of_copies();
    }

    ${v.sum(4)} totals[${down}][${across}] = {{0}}${f", input_totals[{down}] = {{0}}" if asymmetric else ""};
% if problem.quantized:
    if (part == 0 && slice == 0) {
        const uint first = (product_index * ${tiling.column_tiles} + column_tile) * ${tiling.columns} + warp_column + lane % 4 * 2;
        #pragma unroll
        for (int j = 0; j < ${across}; ++j) {
            const int2 correction = ${v.load(2, "i32", "corrections + first + j * 8")};
            #pragma unroll
            for (int i = 0; i < ${down}; ++i)
                totals[i][j] = correction.xyxy;
        }
    }
% endif

    uint4 a[${down}] = {0};
    uint2 b[${across}] = {0};
    uint reading = 0, writing = ${stages - 1};
    for (int step = 0; step < steps; ++step) {
% if not local_weights:
        uint2 next_b[${deep}][${across}];
        #pragma unroll
        for (int n = 0; n < ${deep * across}; ++n)
            next_b[n / ${across}][n % ${across}] = coming[n / ${across}][n % ${across}];
        if (step + 1 < steps) {
            ${prefetch_weights(paired)}
        }
% endif
        // Past the barrier this step's copies have all landed, and the last step's buffer is free.
        await_batches_but(${stages - 2});
        barrier(CLK_LOCAL_MEM_FENCE);
        __local const uint4 *inputs = memory + reading * ${tiles.stage_bytes // 16};
% if local_weights:
        __local const uint${2 * paired} *weights = (__local const uint${2 * paired} *)(inputs + ${tiling.rows * pieces}) + own_weights;
% endif
% if refills:
        const bool more = step + ${stages - 1} < steps;
        ${begin_fetch("writing")}
% endif

        #pragma unroll
        for (int k = 0; k < ${deep}; ++k) {
            uint4 next_a[${down}];
            #pragma unroll
            for (int i = 0; i < ${down}; ++i)
                next_a[i] = load_matrices(inputs + swizzled(warp_row + lane % 16, (part * ${deep} + k) * 2 + lane / 16) + i * ${16 * pieces});
% if local_weights:
            uint2 next_b[${across}];
            ${load_weights("next_b", paired)}
% endif
% if pipelined:
            // The operands that were loaded a turn ago are multiplied while these arrive.
% else:
            ${take_operands()}
% endif
            #pragma unroll
            for (int i = 0; i < ${down}; ++i) {
% if refills:
                // Copies that were started all at once would hold up the multiplications behind them.
                ${copy(lambda count: f"more && c * {tiles.copy_turns} / {count} == k * {down} + i")}
% endif
                ${multiply(mma)}
            }
% if pipelined:
            ${take_operands()}
% endif
        }
        end_batch_of_copies();
        ${products.next_step()}
        writing = reading;
        reading = reading == ${stages - 1} ? 0 : reading + 1;
    }
% if pipelined:
    #pragma unroll
    for (int i = 0; i < ${down}; ++i) {
        ${multiply(mma)}
    }
% endif

    ${v.sum()} sums[${2 * down}][${2 * across}];
    #pragma unroll
    for (int i = 0; i < ${down}; ++i) {
        #pragma unroll
        for (int j = 0; j < ${across}; ++j) {
            const ${v.sum(4)} total = totals[i][j]${f" - input_totals[i] * {capture(epilogue.quant, 'weight_zero')}" if asymmetric else ""};
            sums[2 * i][2 * j] = total.x;
            sums[2 * i][2 * j + 1] = total.y;
            sums[2 * i + 1][2 * j] = total.z;
            sums[2 * i + 1][2 * j + 1] = total.w;
        }
    }
    ${results.store(2 * down, 2 * across, tiles.run, "warp_row + i * 8 + lane / 4", "warp_column + dealt_column(j, lane)", warps_deep)}
}
${results.add_slices()}
