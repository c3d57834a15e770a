## What `Vectors` spells for lanes of integers, beyond vector.mako's basics.

<%def name="integers(lanes)">
typedef int64_t vint64 __attribute__((vector_size(${8 * lanes})));
typedef uint64_t vuint64 __attribute__((vector_size(${8 * lanes})));
#define PICK(type, mask, yes, no) (((type)(mask) & (yes)) | (~(type)(mask) & (no)))

/* These saturate and give 0 for NaN, where C's own conversion is undefined. */
INLINE vint truncate_i32(vfloat v) {
    const vint above = v >= 0x1p31f, below = v < -0x1p31f, inside = (v < 0x1p31f) & (v >= -0x1p31f);
    return __builtin_convertvector((vfloat)((vint)v & inside), vint) | (above & INT32_MAX) | (below & INT32_MIN);
}
INLINE int64_t saturate_i64(float x) {
    return x >= 0x1p63f ? INT64_MAX : x >= -0x1p63f ? (int64_t)x : x < 0 ? INT64_MIN : 0;
}
INLINE uint64_t saturate_u64(float x) { return x >= 0x1p64f ? UINT64_MAX : x > 0 ? (uint64_t)x : 0; }
#define BY_LANE(type, f, v) __extension__({ type r_; for (int i_ = 0; i_ < LANES; i_++) r_[i_] = f((v)[i_]); r_; })
#define truncate_i64(v) BY_LANE(vint64, saturate_i64, v)
#define truncate_u64(v) BY_LANE(vuint64, saturate_u64, v)
</%def>
