/* Simulates a nonlinear state-space model, and back-propagates through the simulation, for one run in each SIMD lane.
 *
 * Each step has one row of signals: the state x, the input u, a constant 1, hidden units, the next state and the
 * output y. The next state starts as diagonal * x + off_diagonal * x[partner], and then each block adds a matrix
 * product of one part of the row to another. identify/families/lanes.py calls these functions. */
#include <string.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT
#endif

#ifdef __AVX512F__
#define LANE_COUNT 16
#else
#define LANE_COUNT 8
#endif

#define CUBE_LIMIT 32.0f
#define CHUNK 16 /* steps from one stored state to the next, whose weight gradients are summed while they are in the cache */

typedef float lanes __attribute__((vector_size(4 * LANE_COUNT), aligned(4)));
typedef int int_lanes __attribute__((vector_size(4 * LANE_COUNT), aligned(4)));

/* The first `cube_count` rows of a block are cubed, into as many slots after its own. Then, if `has_tanh` is set,
 * tanh acts on the others in place. A block with no columns is a GRU's update: see `update_gru`. */
typedef struct {
    int out, rows, in, columns, weights, cube_count, has_tanh;
} block;

typedef struct {
    int states, inputs, outputs, width, blocks;
} shape;

static inline lanes select_lanes(int_lanes mask, lanes yes, lanes no)
{
    return (lanes)((mask & (int_lanes)yes) | (~mask & (int_lanes)no));
}

static inline lanes clamp_lanes(lanes x, float bound)
{
    const lanes zero = {0}, limit = zero + bound;
    return select_lanes(x < limit, select_lanes(x > -limit, x, -limit), limit);
}

/* 1 - 2 / (exp(2x) + 1), with the exponential as a power of two times a short series. */
static inline lanes compute_tanh(lanes x)
{
    const lanes power = 2.88539008f * clamp_lanes(x, 10.0f);
    const int_lanes exponent = __builtin_convertvector(power + 127.5f, int_lanes);
    const lanes r = 0.693147181f * (power - __builtin_convertvector(exponent - 127, lanes));
    const lanes tail = (1.0f / 24 + r * (1.0f / 120)) + r * r * (1.0f / 720);
    const lanes series = (1.0f + r) + r * r * ((1.0f / 2 + r * (1.0f / 6)) + r * r * tail);
    return 1.0f - 2.0f / (series * (lanes)(exponent << 23) + 1.0f);
}

/* `in` holds four parts of `rows` signals: the candidate's input term, the arguments of the reset and update gates, and
 * the candidate's state term. The first three are replaced by their activations. `weights` is the offset of the state. */
static inline void update_gru(const block *b, lanes *row)
{
    lanes *candidate = row + b->in, *reset = candidate + b->rows, *update = reset + b->rows, *term = update + b->rows;
    int i;
    for (i = 0; i < 2 * b->rows; ++i) reset[i] = 0.5f + 0.5f * compute_tanh(0.5f * reset[i]);
    for (i = 0; i < b->rows; ++i) {
        candidate[i] = compute_tanh(candidate[i] + reset[i] * term[i]);
        row[b->out + i] = candidate[i] + update[i] * (row[b->weights + i] - candidate[i]);
    }
}

static inline void propagate_gru_adjoint(const block *b, const lanes *row, lanes *adjoint)
{
    int i;
    for (i = 0; i < b->rows; ++i) {
        const int candidate = b->in + i, reset = candidate + b->rows, update = reset + b->rows, term = update + b->rows;
        const lanes by_candidate = adjoint[b->out + i] * (1.0f - row[update]);
        adjoint[b->weights + i] += adjoint[b->out + i] * row[update];
        adjoint[update] = by_candidate * row[update] * (row[b->weights + i] - row[candidate]);
        adjoint[candidate] = by_candidate * (1.0f - row[candidate] * row[candidate]);
        adjoint[term] = adjoint[candidate] * row[reset];
        adjoint[reset] = adjoint[term] * row[term] * (1.0f - row[reset]);
    }
}

#define ACCUMULATE_ROWS(count)                                                                                 \
    for (; r + count <= rows; r += count) {                                                                    \
        lanes sum[count];                                                                                      \
        for (i = 0; i < count; ++i) sum[i] = out[r + i];                                                       \
        for (c = 0; c < columns; ++c)                                                                          \
            for (i = 0; i < count; ++i) sum[i] += w[(r + i) * row_stride + c * column_stride] * in[c];         \
        for (i = 0; i < count; ++i) out[r + i] = sum[i];                                                       \
    }

static inline void add_product(lanes *restrict out, const float *restrict w, const lanes *restrict in, long rows,
                               long columns, long row_stride, long column_stride)
{
    long r = 0, c, i;
    ACCUMULATE_ROWS(8) ACCUMULATE_ROWS(4) ACCUMULATE_ROWS(2) ACCUMULATE_ROWS(1)
}

EXPORT int get_lane_count(void)
{
    return LANE_COUNT;
}

/* Fills one row of `tape` for each step. `x` is the initial state. */
EXPORT void record_signals(const shape *s, const block *blocks, const int *partner, const float *weights,
                           const lanes *x, const lanes *u, lanes *tape, int steps)
{
    const int n = s->states, one = n + s->inputs, next = s->width - s->outputs - n;
    const lanes zero = {0};
    const block *b;
    int i;
    for (; steps > 0; --steps, x = tape + next, tape += s->width) {
        for (i = 0; i < n; ++i) tape[i] = x[i];
        for (i = n; i < one; ++i) tape[i] = *u++;
        tape[one] = zero + 1.0f;
        memset(tape + one + 1, 0, (s->width - one - 1) * sizeof *tape);
        for (i = 0; i < n; ++i) tape[next + i] = weights[i] * x[i] + weights[n + i] * x[partner[i]];
        for (b = blocks; b < blocks + s->blocks; ++b) {
            if (!b->columns) {
                update_gru(b, tape);
                continue;
            }
            add_product(tape + b->out, weights + b->weights, tape + b->in, b->rows, b->columns, 1, b->rows);
            for (i = b->out; i < b->out + b->cube_count; ++i) {
                const lanes z = tape[i] = clamp_lanes(tape[i], CUBE_LIMIT);
                tape[i + b->rows] = z * z * z;
            }
            for (; i < b->out + b->rows * b->has_tanh; ++i) tape[i] = compute_tanh(tape[i]);
        }
    }
}

/* `states` holds the initial state, and receives the state after each chunk. `tape` receives the row of every step if
 * `keeps_rows`. Otherwise it holds one chunk, and the adjoint computes the rows again. */
EXPORT void simulate_network(const shape *s, const block *blocks, const int *partner, const float *weights,
                             lanes *states, const lanes *u, lanes *y, lanes *tape, int steps, int keeps_rows)
{
    const int n = s->states, output = s->width - s->outputs;
    int i, t;
    for (; steps > 0; steps -= CHUNK, u += CHUNK * s->inputs, tape += keeps_rows * CHUNK * s->width) {
        const int count = steps < CHUNK ? steps : CHUNK;
        record_signals(s, blocks, partner, weights, states, u, tape, count);
        for (t = 0; t < count; ++t)
            for (i = 0; i < s->outputs; ++i) *y++ = tape[t * s->width + output + i];
        states += n;
        memcpy(states, tape + (count - 1) * s->width + output - n, n * sizeof *tape);
    }
}

#define ACCUMULATE_TILE(tile_rows, tile_columns)                                                               \
    for (; r + tile_rows <= b->rows; r += tile_rows) {                                                         \
        lanes sum[tile_columns][tile_rows] = {{{0}}};                                                          \
        for (t = 0; t < steps; ++t)                                                                            \
            for (j = 0; j < tile_columns; ++j)                                                                 \
                for (i = 0; i < tile_rows; ++i)                                                                \
                    sum[j][i] += adjoints[t * width + r + i] * tape[t * width + c + j];                        \
        for (j = 0; j < tile_columns; ++j)                                                                     \
            for (i = 0; i < tile_rows; ++i) gradient[(c + j) * b->rows + r + i] += sum[j][i];                  \
    }

static void add_outer_products(lanes *restrict gradient, const lanes *restrict adjoints, const lanes *restrict tape,
                               const block *b, long width, long steps)
{
    long r, c, t, i, j;
    for (c = 0; r = 0, c + 3 <= b->columns; c += 3) { ACCUMULATE_TILE(4, 3) ACCUMULATE_TILE(1, 3) }
    for (; r = 0, c < b->columns; ++c) { ACCUMULATE_TILE(8, 1) ACCUMULATE_TILE(1, 1) }
}

/* Adds the gradient of sum(output_adjoint * y) to `gradient`, for each lane. `scratch` holds CHUNK + 1 rows. */
EXPORT void propagate_adjoint(const shape *s, const block *blocks, const int *partner, const float *weights,
                              const lanes *states, const lanes *u, lanes *rows, const lanes *output_adjoint,
                              lanes *gradient, lanes *scratch, int steps, int keeps_rows)
{
    const long n = s->states, width = s->width, next = width - s->outputs - n;
    lanes *const next_adjoint = scratch + CHUNK * width; /* the adjoint of the next state */
    const block *b;
    long i, t;
    memset(next_adjoint, 0, n * sizeof *next_adjoint);
    while (steps > 0) {
        const long count = (steps - 1) % CHUNK + 1, first = steps -= count;
        lanes *const tape = rows + keeps_rows * first * width;
        if (!keeps_rows)
            record_signals(s, blocks, partner, weights, states + first / CHUNK * n, u + first * s->inputs, tape, count);
        for (t = count - 1; t >= 0; --t) {
            const lanes *row = tape + t * width;
            lanes *adjoint = scratch + t * width;
            memset(adjoint + n, 0, (next - n) * sizeof *adjoint);
            for (i = 0; i < s->outputs; ++i) adjoint[next + n + i] = output_adjoint[(first + t) * s->outputs + i];
            for (i = 0; i < n; ++i) {
                adjoint[next + i] = next_adjoint[i];
                adjoint[i] = weights[i] * next_adjoint[i] + weights[n + partner[i]] * next_adjoint[partner[i]];
                gradient[i] += next_adjoint[i] * row[i];
                gradient[n + i] += next_adjoint[i] * row[partner[i]];
            }
            for (b = blocks + s->blocks; b-- > blocks;) {
                if (!b->columns) {
                    propagate_gru_adjoint(b, row, adjoint);
                    continue;
                }
                for (i = b->out; i < b->out + b->cube_count; ++i) {
                    const lanes square = row[i] * row[i], zero = {0};
                    const lanes derivative = select_lanes(square < CUBE_LIMIT * CUBE_LIMIT, 3.0f * square, zero);
                    adjoint[i] = derivative * adjoint[i + b->rows];
                }
                for (; i < b->out + b->rows * b->has_tanh; ++i) adjoint[i] *= 1.0f - row[i] * row[i];
                if (b->in < n || b->in > n + s->inputs) /* inputs and the constant need no adjoint */
                    add_product(adjoint + b->in, weights + b->weights, adjoint + b->out, b->columns, b->rows,
                                b->rows, 1);
            }
            for (i = 0; i < n; ++i) { /* a decayed adjoint would become subnormal, which is very slow */
                const lanes zero = {0};
                next_adjoint[i] = select_lanes((adjoint[i] > 1e-15f) | (adjoint[i] < -1e-15f), adjoint[i], zero);
            }
        }
        for (b = blocks; b < blocks + s->blocks; ++b)
            add_outer_products(gradient + b->weights, scratch + b->out, tape + b->in, b, width, count);
    }
}
