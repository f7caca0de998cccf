/* ---- Conversion between physical units and stored numbers ---- */

/* The upper word of |x|. Tests of it survive -ffast-math, which removes tests such as x != x. */
VB_INLINE vb_i32 vb_get_magnitude_word(const double *x)
{
    union { double number; vb_i64 bits; } copy;
    return copy.number = *x, (vb_i32)(copy.bits >> 32) & VB_MAX32;
}

#define vb_is_finite(x) (vb_get_magnitude_word(x) < 0x7FF00000)
#define vb_may_exceed(x, word) VB_UNLIKELY(vb_get_magnitude_word(x) >= (word))

/* Rounds x / 2 to nearest, ties away from zero. */
VB_INLINE vb_i32 vb_round_halves(double x) { return ((vb_i32)x + ((vb_i32)x >= 0)) >> 1; }
