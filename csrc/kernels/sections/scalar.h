/* ---- One section at a time ----
 * These are macros because some compilers for these CPUs do not inline. */

#define VB_SECTION_LANES 1
typedef vb_i32 vb_operands;
typedef vb_i32 vb_upper_outputs;
typedef vb_i64 vb_whole_outputs;

/* With these opaque, GCC loads each weight in one instruction, and multiplies an input as 32 bits and not as 64. */
#if defined(__GNUC__)
VB_INLINE const vb_i32 *vb_open_table(const vb_i32 *table) { __asm__("" : "+r"(table)); return table; }
VB_INLINE vb_i32 vb_splat_input(vb_i32 x) { __asm__("" : "+r"(x)); return x; }
#else
#define vb_splat_input(x) (x)
#define vb_open_table(table) (table)
#endif

#define VB_DECLARE_SECTIONS() vb_u64 P, Q; vb_i32 p, q, w0, w1; (void)&P, (void)&Q, (void)&p, (void)&q
#define vb_load_weight_pair(table, offset) (w0 = (table)[2 * i + (offset)], w1 = (table)[2 * i + (offset) + 1], (void)w1)
#define vb_load_states(state, operand, words, shift) (state = vb_load_section(words), operand = (vb_i32)(state >> (shift)))
#define vb_store_states(words, state) (vb_store_section(words, state), words += 2)
#define vb_add_to_states(state, w, x) state += vb_multiply_wide(w, x)
#define vb_subtract_from_states(state, w, x) state -= vb_multiply_wide(w, x)

#define VB_ZERO_UPPER 0
#define vb_add_upper_outputs(sum, w, x) sum += vb_get_upper_product(w, x)
#define vb_subtract_upper_outputs(sum, w, x) sum -= vb_get_upper_product(w, x)
#define vb_reduce_upper_outputs(sum) (sum)

#define VB_ZERO_WHOLE 0
#define vb_add_whole_outputs(sum, w, x) sum += (vb_i64)(w) * (x)
#define vb_reduce_whole_outputs(sum) (sum)
