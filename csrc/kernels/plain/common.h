/* ---- Kernels for CPUs without vector instructions ---- */

#define VB_ROWS 16
#define VB_EXTRA_ROWS(rows) 0

/* An auto-vectoriser needs rolled loops without a remainder, so for it the 16-bit kernels include the padding. */
#ifdef VB_VECTORISED
#define VB_PADDED(n) VB_ROUND_UP(n, 8)
#define VB_ZEROED = {0}
#define VB_UNROLL_SCALAR
#else
#define VB_PADDED(n) (n)
#define VB_ZEROED
#define VB_UNROLL_SCALAR VB_UNROLL
#endif
#define VB_SPAN(n, size) ((size) == 2 ? VB_PADDED(n) : (n))

/* `statement` for each element i. */
#define VB_FOR(n, statement) { int i; VB_UNROLL_SCALAR for (i = 0; i < (n); ++i) { statement; } }

/* `to` may overlap `from` from below. Four at a time is faster than the memmove that one loop would become. */
#define vb_copy(to, from, n) { int j; \
    for (j = 0; j < (n) / 4 * 4; j += 4) \
        (to)[j] = (from)[j], (to)[j + 1] = (from)[j + 1], (to)[j + 2] = (from)[j + 2], (to)[j + 3] = (from)[j + 3]; \
    VB_UNROLL for (j = (n) / 4 * 4; j < (n); ++j) (to)[j] = (from)[j]; } (void)0
