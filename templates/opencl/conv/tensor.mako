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
    asymmetric = problem.quantized and not problem.weight_symmetric
    mma = f"mma_{problem.dtype}_{problem.weight_dtype}" if problem.quantized else "mma_f16" if problem.dtype == "f16" else "mma_tf32"
%>

## Starts the copies of the next step into `buffer`.
<%def name="fetch(buffer)" filter="trim">
<%
    source, items, pieces, lanes = tiles.source, tiles.items, step_bytes // 16, 16 // tiles.element_bytes
    weight_pieces = tiling.columns * pieces
    tail = f" & (channel < {tiles.group_channels})" if tiles.group_channels % tiling.channels else ""
    copy = "copy_cached" if cached else "copy_streamed"
    tensor = "repacked" if tiles.repacks else "x"
%>
__local uint4 *stage = memory + ${buffer} * ${tiles.stage_bytes // 16};
const uint channel = chunk * ${tiling.channels} + item % ${pieces} * ${lanes}, tap = dy * ${source.y} + dx * ${source.x} + channel;
#pragma unroll
for (int i = 0; i < ${tiles.input_copies}; ++i) {
    ${f"if (item < {tiling.rows * pieces}) " if tiling.rows * pieces < items else ""}{
        __local uint4 *to = stage + swizzled(item / ${pieces} + i * ${items // pieces}, item % ${pieces});
        const bool inside = in_input(places[i], dy, dx)${tail};
% if problem.quantized:
        if (inside)
            ${copy}(to, ${tensor} + (places[i].offset + tap), true);
        else
            *to = padding;
% else:
        ${copy}(to, ${tensor} + (places[i].offset + tap), inside);
% endif
    }
}
__global const uint4 *filters = (__global const uint4 *)packed + (block * ${weight_pieces} + item);
% for first in range(0, weight_pieces, items):
${f"if (item < {weight_pieces - first}) " if first + items > weight_pieces else ""}copy_streamed(stage + item + ${tiling.rows * pieces + first}, filters + ${first}, true);
% endfor
${products.next_step()}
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

${dialect.signature("convolve")}
{
    __local uint4 memory[${tiles.local_bytes // 16}];
    ${products.work_group()}
    ${products.first_step()}
    const uint lane = get_local_id(0), warp = get_local_id(1), item = warp * 32 + lane;
    const uint warp_column = warp % ${warps_across} * ${warp_columns}, warp_row = warp / ${warps_across} % ${warps_down} * ${warp_rows};
    const uint part = ${f"warp / {warps_across * warps_down}" if warps_deep > 1 else 0};
% if problem.quantized:
    const uint4 padding = (${epilogue.quant("input_zero")} & 0xff) * 0x01010101u;
% endif
    Place places[${tiles.input_copies}];
    #pragma unroll
    for (int i = 0; i < ${tiles.input_copies}; ++i)
        places[i] = input_place(product, row_tile * ${tiling.rows} + item / ${pieces} + i * ${items // pieces});

    // Every step ends a batch, even an empty one, so that waiting can count them.
    #pragma unroll
    for (int step = 0; step < ${stages - 1}; ++step) {
        if (step < steps) {
            ${fetch("step")}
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

    uint reading = 0, writing = ${stages - 1};
    for (int step = 0; step < steps; ++step) {
        // Past the barrier this step's copies have all landed, and the last step's buffer is free.
        await_batches_but(${stages - 2});
        barrier(CLK_LOCAL_MEM_FENCE);
        __local const uint4 *inputs = memory + reading * ${tiles.stage_bytes // 16};
        __local const uint${2 * paired} *weights = (__local const uint${2 * paired} *)(inputs + ${tiling.rows * pieces}) + warp_column * ${4 // paired} + lane;

        #pragma unroll
        for (int k = 0; k < ${deep}; ++k) {
            const uint depth = part * ${deep} + k;
            uint4 a[${down}];
            uint2 b[${across}];
            #pragma unroll
            for (int i = 0; i < ${down}; ++i)
                a[i] = load_matrices(inputs + swizzled(warp_row + lane % 16, depth * 2 + lane / 16) + i * ${16 * pieces});
            #pragma unroll
            for (int j = 0; j < ${across}; j += ${paired}) {
                const uint${2 * paired} loaded = weights[(depth * ${tiling.columns} + j * 8) * ${4 // paired}];
                b[j] = loaded.xy;
% if paired == 2:
                b[j + 1] = loaded.zw;
% endif
            }
% if tiling.most_steps >= stages:
            // Issued here, the copies' addressing hides the wait for the first operands.
            if (k == 0 && step + ${stages - 1} < steps) {
                ${fetch("writing")}
            }
% endif

            #pragma unroll
            for (int i = 0; i < ${down}; ++i) {
% if tiles.compensated:
                const uint4 terms = (uint4)(${", ".join(f"input_terms(a[i].{lane})" for lane in "xyzw")});
% elif problem.precision == "tf32":
                a[i] = (uint4)(${", ".join(f"round_to_tf32(as_float(a[i].{lane}))" for lane in "xyzw")});
% elif asymmetric:
                input_totals[i] = ${mma}(a[i], (uint2)0x01010101, input_totals[i]);
% endif
                #pragma unroll
                for (int j = 0; j < ${across}; ++j) {
% if tiles.compensated:
                    // The tensor cores' own additions truncate, which over a long sum would lose what was gained.
                    const float4 lost = mma_bf16(terms, (uint2)(weight_terms(b[j].x), weight_terms(b[j].y)), (float4)0);
                    totals[i][j] += mma_tf32(a[i], b[j], lost);
% else:
                    totals[i][j] = ${mma}(a[i], b[j], totals[i][j]);
% endif
                }
            }
        }
        end_batch_of_copies();
        writing = reading;
        reading = reading == ${stages - 1} ? 0 : reading + 1;
    }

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
