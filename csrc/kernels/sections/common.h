/* ---- Second-order sections: each 64-bit state is stored as its lower and its upper word ---- */

#if defined(__clang__)
#define VB_UNROLL_SECTIONS _Pragma("unroll 8")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define VB_UNROLL_SECTIONS _Pragma("GCC unroll 8")
#else
#define VB_UNROLL_SECTIONS
#endif

#define vb_load_section(words) ((vb_u64)(vb_u32)(words)[1] << 32 | (vb_u32)(words)[0])
#define vb_store_section(words, x) ((words)[0] = (vb_i32)(x), (words)[1] = (vb_i32)((x) >> 32))
#define vb_read_section(words, shift) ((vb_i32)(vb_load_section(words) >> (shift)))
#define vb_multiply_wide(w, x) ((vb_u64)((vb_i64)(w) * (x)))
#define vb_add_to_section(words, x) { const vb_u64 total = vb_load_section(words) + (x); vb_store_section(words, total); }
