## Sets that run down the rows of a matrix. Each lane summarizes one column; a set is RUN neighbouring columns.
<%namespace name="statistics" file="/reduction/statistics.mako"/>
<%namespace name="output" file="output.mako"/>
${statistics.declarations()}

/* Each matrix has ROWS rows of SETS * RUN columns. Its rows are cut into PARTS parts, and each line of its columns
 * into tiles. A piece is one part of one tile, and a task takes BATCH pieces. */
${dialect.constants(ROWS=sets.length, SETS=sets.across, RUN=sets.run, COLUMNS=sets.row, LINE=tiling.line)}
${dialect.constants(PARTS=tiling.parts, PART=tiling.part, BLOCK=tiling.block)}
${dialect.constants(VECTORS=tiling.vectors, TILE=tiling.tile, TILES=tiling.tiles)}
${dialect.constants(LINE_TILES=ceil_div(tiling.line, tiling.tile), PIECES=tiling.pieces, BATCH=tiling.batch)}
typedef ${dialect.type(problem.inputs[0].dtype)} element;

/* Runs a statement for each vector v of a tile that is `width` columns wide. */
#define EACH_VECTOR _Pragma("GCC unroll 8") for (int v = 0; v < VECTORS; v++) if (v * LANES < width)

typedef struct {
    ptrdiff_t matrix, start; /* `start` is the index of the first element */
    int part, rows, column;
} piece;

INLINE int rows_of(SIZES_PARAMETER, int part) { return MIN(PART, ROWS - part * PART); }

INLINE piece locate(SIZES_PARAMETER, ptrdiff_t number) {
    const int tile = (int)(number % TILES), part = (int)(number / TILES % PARTS);
    const int column = tile / LINE_TILES * LINE + tile % LINE_TILES * TILE;
    const ptrdiff_t matrix = number / TILES / PARTS;
    return (piece){matrix, (matrix * ROWS + part * PART) * COLUMNS + column, part, rows_of(SIZES, part), column};
}

INLINE vfloat read(SIZES_PARAMETER, const element *x, int row, int v, int width) {
    return ${output.load("x + (ptrdiff_t)row * COLUMNS + v * LANES", "width - v * LANES")};
}

${summarize_piece()}
% if normalizes:
    ${output.emit()}
    ${normalize_piece()}
% elif problem.op == "moments":
    ${output.store_moments()}
% endif
% if split:
    ${two_launches()}
% else:
    ${one_launch()}
% endif

<%def name="summarize_piece()">
INLINE void summarize_block(SIZES_PARAMETER, const element *x, int rows, int width, float *terms, summary *s) {
    EACH_VECTOR s[v] = no_elements(), s[v].count = splat((float)rows);
    % if has_centre:
        vfloat first[VECTORS] = {{0}};
        EACH_VECTOR first[v] = read(SIZES, x, 0, v, width);
        for (int row = 0; row < rows; row++)
            EACH_VECTOR s[v].centre = centre_combine(s[v].centre, centre_term(read(SIZES, x, row, v, width), first[v]));
        EACH_VECTOR s[v].centre = centre_of(s[v].centre, first[v], s[v].count);
    % endif
    for (int row = 0; row < rows; row++) {
        EACH_VECTOR {
            vfloat term = total_term(read(SIZES, x, row, v, width), s[v].centre);
            ${statistics.move("term", "splat((float)row)")}
            s[v].total = total_combine(s[v].total, term);
            % if tiling.keeps_terms:
                store(terms + row * TILE + v * LANES, term);
            % else:
                (void)terms;
            % endif
        }
    }
}

INLINE void summarize_piece(SIZES_PARAMETER, const element *x, piece p, int width, float *terms, summary *s) {
    % if tiling.one_block:
        summarize_block(SIZES, x + p.start, p.rows, width, terms, s);
    % else:
        EACH_VECTOR s[v] = no_elements();
        for (int row = 0; row < p.rows; row += BLOCK) {
            summary block[VECTORS];
            const element *from = x + p.start + (ptrdiff_t)row * COLUMNS;
            summarize_block(SIZES, from, MIN(BLOCK, p.rows - row), width, terms, block);
            EACH_VECTOR {
                ${statistics.move("block[v].total", "s[v].count")}
                s[v] = merge(s[v], block[v]);
            }
        }
    % endif
}
</%def>

<%def name="normalize_piece()">
INLINE void normalize_piece(ARRAY_PARAMETERS, piece p, int width, const vfloat *centre, const vfloat *factor) {
    for (int row = 0; row < p.rows; row++) {
        const uint32_t at = (uint32_t)(p.start + (ptrdiff_t)row * COLUMNS);
        EACH_VECTOR {
            % if tiling.keeps_terms:
                const vfloat value = load(terms + row * TILE + v * LANES);
                (void)centre;
            % else:
                const vfloat value = deviation(read(SIZES, x + at, 0, v, width), centre[v]);
            % endif
            emit(ARRAYS, at, v * LANES, ${statistics.rescaled("value", "factor[v]")}, width - v * LANES);
        }
    }
}
</%def>

## The body of a launched function. It passes the tile's width as a constant, so that whole tiles need no masks.
<%def name="each_piece(function, arguments)">\
    for (ptrdiff_t number = task * BATCH; number < MIN((task + 1) * BATCH, PIECES); number++) {
        const piece p = locate(SIZES, number);
        % if len(tiling.widths) == 1:
            ${function}(${arguments}, p, ${tiling.widths[0]});
        % else:
            if (p.column % LINE + TILE <= LINE) ${function}(${arguments}, p, TILE);
            else ${function}(${arguments}, p, LINE % TILE);
        % endif
    }\
</%def>

<%def name="one_launch()">
% if normalizes:
    INLINE void finish_piece(ARRAY_PARAMETERS, piece p, int width) {
        summary s[VECTORS];
        vfloat centre[VECTORS], factor[VECTORS];
        summarize_piece(SIZES, x, p, width, ${"terms" if tiling.keeps_terms else "NULL"}, s);
        EACH_VECTOR centre[v] = s[v].centre, factor[v] = result(s[v]);
        normalize_piece(ARRAYS, p, width, centre, factor);
    }
% else:
    INLINE void finish_piece(
        SIZES_PARAMETER, const element *x, ${", ".join(dialect.parameters(results, results))}, piece p, int width) {
        summary s[VECTORS];
        summarize_piece(SIZES, x, p, width, NULL, s);
        EACH_VECTOR ${output.store_results("p.matrix * SETS + p.column + v * LANES", "s[v]", "width - v * LANES")}
    }
% endif

${dialect.begin("finish")}
${each_piece("finish_piece", "ARRAYS" if normalizes else ", ".join(["SIZES", "x", *results]))}
}
</%def>

<%def name="two_launches()">
/* Summaries are stored as [matrix][part][column within its set][set], so that a vector loads several sets. */
INLINE ptrdiff_t stored_at(SIZES_PARAMETER, ptrdiff_t matrix, int part, int within, int set) {
    return ((matrix * PARTS + part) * RUN + within) * SETS + set;
}

INLINE void store_summaries(SIZES_PARAMETER, const element *x, float *centres, float *totals, piece p, int width) {
    summary s[VECTORS];
    summarize_piece(SIZES, x, p, width, NULL, s);
    for (int i = 0; i < width; i++) {
        const ptrdiff_t at = stored_at(SIZES, p.matrix, p.part, (p.column + i) % RUN, (p.column + i) / RUN);
        centres[at] = s[i / LANES].centre[i % LANES];
        totals[at] = s[i / LANES].total[i % LANES];
    }
}

/* The first launch stores a summary of each column of each piece. */
${dialect.begin("summarize")}
${ignored_centres("float")}\
${each_piece("store_summaries", "SIZES, x, centres, totals")}
}

/* The summaries of `count` whole sets, at most LANES, from `set` on. */
INLINE summary merge_parts(
    SIZES_PARAMETER, const float *centres, const float *totals, ptrdiff_t matrix, int set, int count) {
    summary whole = no_elements();
    for (int part = 0; part < PARTS; part++) {
        summary columns = no_elements();
        for (int within = 0; within < RUN; within++) {
            const ptrdiff_t at = stored_at(SIZES, matrix, part, within, set);
            const vfloat rows = splat((float)rows_of(SIZES, part));
            const summary column = {load_f32(centres + at, count), load_f32(totals + at, count), rows};
            columns = merge(columns, column);
        }
        ${statistics.move("columns.total", "whole.count")}
        whole = merge(whole, columns);
    }
    return whole;
}

% if normalizes:
    INLINE void finish_piece(ARRAY_PARAMETERS, const float *centres, const float *totals, piece p, int width) {
        /* Merge the sets that the tile touches, and give each column its set's centre and factor. */
        const int first = p.column / RUN, end = (p.column + width - 1) / RUN + 1;
        float set_centres[TILE + LANES], set_factors[TILE + LANES];
        for (int set = first; set < end; set += LANES) {
            const summary s = merge_parts(SIZES, centres, totals, p.matrix, set, end - set);
            store(set_centres + (set - first), s.centre);
            store(set_factors + (set - first), result(s));
        }
        vfloat centre[VECTORS] = {{0}}, factor[VECTORS] = {{0}};
        for (int i = 0; i < width; i++) {
            centre[i / LANES][i % LANES] = set_centres[(p.column + i) / RUN - first];
            factor[i / LANES][i % LANES] = set_factors[(p.column + i) / RUN - first];
        }
        normalize_piece(ARRAYS, p, width, centre, factor);
    }
% endif

/* The second merges them, and writes the output. */
${dialect.begin("finish")}
${ignored_centres("const float")}\
% if normalizes:
    ${each_piece("finish_piece", "ARRAYS, centres, totals")}
% else:
        for (int set = 0; set < SETS; set += LANES) {
            const summary s = merge_parts(SIZES, centres, totals, task, set, SETS - set);
            ${output.store_results("task * SETS + set", "s", "SETS - set")}
        }
% endif
}
</%def>

<%def name="ignored_centres(type)">\
    % if not has_centre:
        ${type} *centres = totals; /* This statistic has no centre: it is overwritten by the total, and never used. */
    % endif
</%def>
