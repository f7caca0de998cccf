/* Runs a float64 program step by step, for programs whose feedback keeps NumPy from batching them.
 * codegen/runtime/virtual_machine.py writes the instructions. All values live in one array, `memory`. */
#include <math.h>
#include <string.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT
#endif

enum { COPY, DENSE, DIAGONAL, MUL, LOOKUP, CLAMP, ROUND, LOAD, OBSERVE,
       MULTIPLY_ADD, DOT, DIVIDE, MAGNITUDE, POSITIVE, HARDMAX, INTERPOLATE, READ_ROW };
enum { TANH, SIGMOID, ELU, GELU, GELU_TANH, ERF, SILU, SOFTPLUS_SHIFTED, RSQRT_COMPLEMENT };

typedef struct {
    int opcode, out, size, source, extra, constants;
} instruction;

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static double apply_activation(int function, double x)
{
    switch (function) {
    case TANH: return fabs(x) < 0.125 ? tanh(x) : 2 * sigmoid(2 * x) - 1; /* exp is several times faster */
    case SIGMOID: return sigmoid(x);
    case ELU: return x > 0 ? x : expm1(x);
    case GELU: return 0.5 * x * (1 + erf(x * 0.70710678118654752));
    case GELU_TANH: return x * sigmoid(2 * 0.79788456080286536 * (x + 0.044715 * x * x * x));
    case ERF: return erf(x);
    case SOFTPLUS_SHIFTED: return fmax(x, 0) + log1p(0.5 * expm1(-fabs(x)));
    case RSQRT_COMPLEMENT: return copysign(1 - 1 / sqrt(1 + fmin(fabs(x), 64)), x);
    default: return x * sigmoid(x);
    }
}

/* w is stored column by column. */
static void accumulate_dense(double *restrict out, const double *restrict w, const double *restrict x,
                             int rows, int columns)
{
    int r, c = 0;
    for (; c + 4 <= columns; c += 4, w += 4 * rows)
        for (r = 0; r < rows; ++r)
            out[r] += (w[r] * x[c] + w[rows + r] * x[c + 1])
                    + (w[2 * rows + r] * x[c + 2] + w[3 * rows + r] * x[c + 3]);
    for (; c < columns; ++c, w += rows)
        for (r = 0; r < rows; ++r) out[r] += w[r] * x[c];
}

static void update_ranges(double *restrict ranges, const double *restrict x, int size)
{
    int i;
    for (i = 0; i < size; ++i) {
        ranges[i] = x[i] < ranges[i] ? x[i] : ranges[i];
        ranges[size + i] = x[i] > ranges[size + i] ? x[i] : ranges[size + i];
        ranges[2 * size + i] += x[i];
    }
}

/* One instance of a program. The input is at the start of `memory`. The first `output_instruction_count`
 * instructions compute the output, and the others update the state. `ranges` accumulates the minimum, maximum and sum
 * of each observed value. */
typedef struct {
    const instruction *code;
    const double *constants;
    double *memory, *ranges;
    int instruction_count, output_instruction_count, size, inputs, output, outputs;
} machine;

/* One term or operand of an intrinsic. `out` starts at zero, and is clamped afterwards. */
static void execute_intrinsic(int opcode, double *out, const double *x, const double *y, const double *k, int n)
{
    int i, c, first = 0;
    switch (opcode) {
    case MULTIPLY_ADD: for (i = 0; i < n; ++i) out[i] += x[i * (int)k[0]] * y[i * (int)k[1]]; break;
    case DOT: for (i = 0; i < n; ++i) out[0] += x[i] * y[i]; break;
    case DIVIDE: for (i = 0; i < n; ++i) out[i] = x[i] / fmax(y[i], 1e-300); break;
    case MAGNITUDE:
        for (i = 0; i < n; ++i) out[i] = fabs(x[i]) > out[i] ? fabs(x[i]) + 0.375 * out[i] : out[i] + 0.375 * fabs(x[i]);
        break;
    case POSITIVE: for (i = 0; i < n; ++i) out[i] = x[i] > 0; break;
    case HARDMAX:
        for (i = 0; i < n; ++i) first = x[i] > x[first] ? i : first;
        out[first] = 1;
        break;
    case READ_ROW: /* k is as below, and the factor is 2^ROW_BITS */
        memcpy(out, k + 2 + (int)fmin(fmax(x[0] * 4194304, 0), k[0] - 1) * (int)k[1], (size_t)k[1] * sizeof *out);
        break;
    default: /* k holds the numbers of rows and columns, and then the table */
        for (i = 0; i < n; ++i) {
            const double position = (fmin(fmax(x[i], -1), 1) + 1) / 2 * (k[0] - 1);
            const int index = (int)fmin(position, k[0] - 2), columns = (int)k[1];
            const double *row = k + 2 + index * columns;
            for (c = 0; c < columns; ++c) out[c * n + i] = row[c] + (row[columns + c] - row[c]) * (position - index);
        }
    }
}

static void execute_instructions(const machine *m, int first, int end)
{
    const instruction *op;
    double *const memory = m->memory;
    int i;
    for (op = m->code + first; op < m->code + end; ++op) {
        double *out = memory + op->out;
        const double *x = memory + op->source, *k = m->constants + op->constants;
        const int n = op->size;
        switch (op->opcode) {
        case LOAD: memcpy(out, k, n * sizeof *out); break;
        case COPY: /* A ring-down would otherwise end in subnormal numbers, which are very slow. */
            for (i = 0; i < n; ++i) out[i] = fabs(x[i]) < 1e-200 ? 0 : x[i];
            break;
        case DENSE: accumulate_dense(out, k, x, n, op->extra); break;
        case DIAGONAL: for (i = 0; i < n; ++i) out[i] += k[i] * x[i]; break;
        case MUL: for (i = 0; i < n; ++i) out[i] = x[i] * memory[op->extra + i]; break;
        case LOOKUP: for (i = 0; i < n; ++i) out[i] = apply_activation(op->extra, x[i]); break;
        case CLAMP: for (i = 0; i < n; ++i) out[i] = x[i] < k[i] ? k[i] : x[i] > k[n + i] ? k[n + i] : x[i]; break;
        case ROUND: for (i = 0; i < n; ++i) out[i] = rint(x[i] / k[i]) * k[i]; break;
        case OBSERVE: update_ranges(m->ranges + 3 * op->source, x, n); break;
        default: execute_intrinsic(op->opcode, out, x, memory + op->extra, k, n);
        }
    }
}

/* These two have the signatures of a compiled model, for closed-loop simulation. */
EXPORT void vibroc__output(const machine *m, const double *u, double *y)
{
    memcpy(m->memory, u, m->inputs * sizeof *u);
    execute_instructions(m, 0, m->output_instruction_count);
    memcpy(y, m->memory + m->output, m->outputs * sizeof *y);
}

EXPORT int vibroc__step(const machine *m, const double *u, double *y)
{
    vibroc__output(m, u, y);
    execute_instructions(m, m->output_instruction_count, m->instruction_count);
    return 0;
}

EXPORT void run(const machine *m, const double *u, double *y, long long samples)
{
    for (; samples > 0; --samples, u += m->inputs, y += m->outputs) vibroc__step(m, u, y);
}
