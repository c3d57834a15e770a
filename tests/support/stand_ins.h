/* Plain C for the x86 instructions that a test machine may lack. It goes before a kernel's source, which leaves out its
 * own definitions of these words when it sees KW_STAND_INS.
 *
 * They follow the pseudocode in Intel's manual, and abort wherever the processor would raise #GP or #UD. */
#define KW_STAND_INS
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STAND_IN static __attribute__((noinline, unused))
#define REQUIRE(condition) ((condition) ? (void)0 : stand_in_fault(__func__, #condition))

STAND_IN __attribute__((noreturn)) void stand_in_fault(const char *instruction, const char *rule) {
    fprintf(stderr, "%s would fault, because this does not hold: %s\n", instruction, rule);
    abort();
}

/* The bf16 instructions take subnormal operands and results for zero, whatever MXCSR says. */
static inline float stand_in_flushed(float value) {
    return __builtin_fabsf(value) < 0x1p-126f ? __builtin_copysignf(0, value) : value;
}

static inline float stand_in_widened(uint16_t half) {
    const union { uint32_t bits; float value; } wide = {(uint32_t)half << 16};
    return stand_in_flushed(wide.value);
}

/* A product of two bf16 values is exact in a double. */
static inline float stand_in_multiply_add(float sum, uint16_t a, uint16_t b) {
    return stand_in_flushed((float)(sum + (double)stand_in_widened(a) * stand_in_widened(b)));
}

/* ---- AVX-VNNI ---- */

STAND_IN void stand_in_vpdpbusd(void *sums, const void *first, const void *second, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        ((uint32_t *)sums)[i / 4] += (uint32_t)(((const uint8_t *)first)[i] * ((const int8_t *)second)[i]);
}

STAND_IN void stand_in_vpdpwssd(void *sums, const void *first, const void *second, size_t bytes) {
    for (size_t i = 0; i < bytes / 2; i++)
        ((uint32_t *)sums)[i / 2] += (uint32_t)(((const int16_t *)first)[i] * ((const int16_t *)second)[i]);
}

/* ---- AVX-512's bf16 ---- */

/* vdpbf16ps adds the odd product of a lane before the even one, and rounds after each. */
STAND_IN void stand_in_dot(void *sums, const void *first, const void *second, size_t bytes) {
    float sum[16];
    uint16_t a[32], b[32];
    memcpy(sum, sums, bytes), memcpy(a, first, bytes), memcpy(b, second, bytes);
    for (size_t i = 0; i < bytes / 4; i++) {
        sum[i] = stand_in_multiply_add(stand_in_flushed(sum[i]), a[2 * i + 1], b[2 * i + 1]);
        sum[i] = stand_in_multiply_add(sum[i], a[2 * i], b[2 * i]);
    }
    memcpy(sums, sum, bytes);
}
#define DOT_BF16(sum, a, b) stand_in_dot(&(sum), &(a), &(b), sizeof(sum))

/* vcvtneps2bf16 */
STAND_IN void stand_in_round(void *to, const void *from, size_t bytes) {
    uint32_t floats[16];
    uint16_t halves[16];
    memcpy(floats, from, bytes);
    for (size_t i = 0; i < bytes / 4; i++) {
        const uint32_t bits = floats[i], magnitude = bits & 0x7fffffff;
        if (magnitude < 0x00800000) halves[i] = bits >> 16 & 0x8000;
        else if (magnitude > 0x7f800000) halves[i] = bits >> 16 | 0x40;
        else halves[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    memcpy(to, halves, bytes / 2);
}
#define ROUND_TO_BF16(raw, v) stand_in_round(&(raw), &(v), sizeof(v))

/* ---- AMX ---- */

enum { STAND_IN_TILES = 8, STAND_IN_ROWS = 16, STAND_IN_ROW_BYTES = 64 };

typedef float stand_in_floats __attribute__((vector_size(STAND_IN_ROW_BYTES)));
typedef int32_t stand_in_ints __attribute__((vector_size(STAND_IN_ROW_BYTES)));
typedef uint32_t stand_in_words __attribute__((vector_size(STAND_IN_ROW_BYTES), aligned(4)));

static __thread struct {
    int is_configured, rows[STAND_IN_TILES], bytes[STAND_IN_TILES];
    union {
        uint8_t u8[64];
        uint16_t bf16[32];
        stand_in_words words;
    } data[STAND_IN_TILES][STAND_IN_ROWS];
} amx __attribute__((unused));

STAND_IN void tile_release(void) { memset(&amx, 0, sizeof amx); }

/* ldtilecfg, which also zeroes every tile. */
STAND_IN void tile_configure(const void *from) {
    struct { uint8_t palette, start_row, reserved[14]; uint16_t bytes[16]; uint8_t rows[16]; } config;
    memcpy(&config, from, sizeof config);
    REQUIRE(config.palette <= 1);
    tile_release();
    if (!config.palette) return;
    REQUIRE(config.start_row == 0); /* legal, but the next load or store would skip rows */
    for (int i = 0; i < 14; i++) REQUIRE(config.reserved[i] == 0);
    for (int tile = 0; tile < 16; tile++) {
        const int rows = config.rows[tile], bytes = config.bytes[tile];
        REQUIRE(rows <= STAND_IN_ROWS && bytes <= STAND_IN_ROW_BYTES && !rows == !bytes);
        REQUIRE(tile < STAND_IN_TILES || !rows);
        if (rows) amx.rows[tile] = rows, amx.bytes[tile] = bytes;
    }
    amx.is_configured = 1;
}

#define REQUIRE_TILE(tile) REQUIRE(amx.is_configured && (tile) >= 0 && (tile) < STAND_IN_TILES && amx.rows[tile])

STAND_IN void tile_zero(int tile) {
    REQUIRE_TILE(tile);
    memset(amx.data[tile], 0, sizeof amx.data[tile]);
}

STAND_IN void tile_load(int tile, const void *from, long pitch) {
    tile_zero(tile);
    REQUIRE(amx.bytes[tile] % 4 == 0);
    for (int row = 0; row < amx.rows[tile]; row++)
        memcpy(&amx.data[tile][row], (const char *)from + row * pitch, amx.bytes[tile]);
}
#define tile_load_once tile_load

STAND_IN void tile_store(int tile, void *to, long pitch) {
    REQUIRE_TILE(tile);
    REQUIRE(amx.bytes[tile] % 4 == 0);
    for (int row = 0; row < amx.rows[tile]; row++)
        memcpy((char *)to + row * pitch, &amx.data[tile][row], amx.bytes[tile]);
}

STAND_IN void stand_in_check_product(int sums, int a, int b) {
    REQUIRE_TILE(sums);
    REQUIRE_TILE(a);
    REQUIRE_TILE(b);
    REQUIRE(sums != a && sums != b && a != b);
    REQUIRE(amx.bytes[sums] % 4 == 0 && amx.bytes[a] % 4 == 0);
    REQUIRE(amx.rows[sums] == amx.rows[a] && amx.bytes[sums] == amx.bytes[b] && amx.bytes[a] / 4 == amx.rows[b]);
}

/* The products take a row at a time, or the tests would spend most of their time here. */
#define STAND_IN_FLUSHED(v) \
    (stand_in_floats)((stand_in_ints)(v) & ((((stand_in_ints)(v) & 0x7f800000) != 0) | INT32_MIN))

/* tdpbf16ps sums the even and the odd products of a row apart, and adds those two totals to the sum at the end.
 * A product of two bf16 values is exact in a float, unless it leaves the range. */
STAND_IN void tile_dot_bf16(int sums, int a, int b) {
    stand_in_check_product(sums, a, b);
    for (int m = 0; m < amx.rows[sums]; m++) {
        stand_in_floats even = {0}, odd = {0};
        for (int k = 0; k < amx.rows[b]; k++) {
            const stand_in_words pairs = amx.data[b][k].words;
            even += stand_in_widened(amx.data[a][m].bf16[2 * k]) * STAND_IN_FLUSHED(pairs << 16);
            odd += stand_in_widened(amx.data[a][m].bf16[2 * k + 1]) * STAND_IN_FLUSHED(pairs & 0xffff0000);
            even = STAND_IN_FLUSHED(even), odd = STAND_IN_FLUSHED(odd);
        }
        const stand_in_floats sum = STAND_IN_FLUSHED(amx.data[sums][m].words) + STAND_IN_FLUSHED(even + odd);
        amx.data[sums][m].words = (stand_in_words)STAND_IN_FLUSHED(sum);
    }
}

/* tdpbusd, whose sums wrap around. */
STAND_IN void tile_dot_u8_i8(int sums, int a, int b) {
    stand_in_check_product(sums, a, b);
    for (int m = 0; m < amx.rows[sums]; m++)
        for (int k = 0; k < 4 * amx.rows[b]; k++) {
            const stand_in_ints weights = (stand_in_ints)(amx.data[b][k / 4].words << (24 - k % 4 * 8)) >> 24;
            amx.data[sums][m].words += (stand_in_words)(weights * amx.data[a][m].u8[k]);
        }
}
