/* Banks of complex first-order filters, x[k + 1] = pole * x[k] + forcing[k], for identify/families/blocks/filters.py.
 * Each call continues from `state`, and updates it. Complex numbers are pairs of doubles. */
#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT
#endif

#define BIAS 1e-100 /* added to each state, so that it never decays to a subnormal number, which is slow */

/* Replace each forcing[k] in `rows`, of shape (samples, modes), by x[k]. */
EXPORT void filter_modes(const double *restrict poles, double *restrict state, double *restrict rows,
                         int sample_count, int mode_count)
{
    for (int k = 0; k < sample_count; ++k, rows += 2 * mode_count) {
        for (int m = 0; m < 2 * mode_count; m += 2) {
            const double real = state[m], imaginary = state[m + 1];
            state[m] = poles[m] * real - poles[m + 1] * imaginary + (rows[m] + BIAS);
            state[m + 1] = poles[m] * imaginary + poles[m + 1] * real + (rows[m + 1] + BIAS);
            rows[m] = real;
            rows[m + 1] = imaginary;
        }
    }
}

#define LANE_COUNT 8
typedef double lanes __attribute__((vector_size(8 * LANE_COUNT), aligned(8)));

/* Force every mode by each real column of `u`, and add Re(residues x) to `y`. There are LANE_COUNT * `vector_count`
 * columns. Shapes: residues (outputs, modes), state (vectors, modes, 2, lanes), u (samples, columns) and
 * y (samples, outputs, columns). */
EXPORT void filter_columns(const double *restrict poles, const double *restrict residues, lanes *restrict state,
                           const lanes *restrict u, lanes *restrict y, int sample_count, int mode_count,
                           int output_count, int vector_count)
{
    for (int k = 0; k < sample_count; ++k, u += vector_count, y += output_count * vector_count) {
        for (int v = 0; v < vector_count; ++v) {
            lanes *const x = state + 2 * mode_count * v;
            const lanes forcing = u[v] + BIAS;
            for (int o = 0; o < output_count; ++o) {
                const double *const row = residues + 2 * mode_count * o;
                lanes real_sum = {0}, imaginary_sum = {0};
                for (int m = 0; m < 2 * mode_count; m += 2) {
                    real_sum += row[m] * x[m];
                    imaginary_sum += row[m + 1] * x[m + 1];
                }
                y[o * vector_count + v] += real_sum - imaginary_sum;
            }
            for (int m = 0; m < 2 * mode_count; m += 2) {
                const lanes real = x[m], imaginary = x[m + 1];
                x[m] = poles[m] * real - poles[m + 1] * imaginary + forcing;
                x[m + 1] = poles[m] * imaginary + poles[m + 1] * real;
            }
        }
    }
}
