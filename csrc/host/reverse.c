/* Reverse-mode differentiation of float64.c: the gradient of a closed-loop cost with respect to controller weights. */
#include "float64.c"

/* `adjoint` is laid out as the memory. `values` is the memory before the state update of the step. */
static void propagate_adjoints(const machine *m, const double *values, double *adjoint, double *gradient,
                               int first, int end)
{
    const instruction *op;
    int i, c;
    for (op = m->code + end; op-- > m->code + first;) {
        double *out = adjoint + op->out, *source_adjoint = adjoint + op->source;
        double *weight_gradient = gradient ? gradient + op->constants : 0;
        const double *x = values + op->source, *k = m->constants + op->constants;
        const int n = op->size;
        if (op->opcode == DENSE) {
            for (c = 0; c < op->extra; ++c) {
                for (i = 0; i < n; ++i) source_adjoint[c] += k[c * n + i] * out[i];
                for (i = 0; weight_gradient && i < n; ++i) weight_gradient[c * n + i] += out[i] * x[c];
            }
        } else if (op->opcode == DIAGONAL) {
            for (i = 0; i < n; ++i) source_adjoint[i] += k[i] * out[i];
        } else {
            for (i = n - 1; i >= 0; --i) {
                const double seed = out[i];
                out[i] = 0;
                if (op->opcode == COPY || (op->opcode == CLAMP && x[i] > k[i] && x[i] < k[n + i])) {
                    source_adjoint[i] += seed;
                } else if (op->opcode == MUL) {
                    source_adjoint[i] += seed * values[op->extra + i];
                    adjoint[op->extra + i] += seed * x[i];
                } else if (op->opcode == LOOKUP) {
                    const double upper = apply_activation(op->extra, x[i] + 1e-6);
                    source_adjoint[i] += seed * (upper - apply_activation(op->extra, x[i] - 1e-6)) / 2e-6;
                }
            }
        }
    }
}

static void record_step(const machine *m, double *tape)
{
    execute_instructions(m, 0, m->output_instruction_count);
    memcpy(tape, m->memory, m->size * sizeof *tape);
    execute_instructions(m, m->output_instruction_count, m->instruction_count);
}

/* Leaves the adjoint of the step's input at the start of `adjoint`. */
static void reverse_step(const machine *m, const double *tape, double *adjoint, const double *output_adjoint,
                         double *gradient)
{
    int i;
    memset(adjoint, 0, m->inputs * sizeof *adjoint);
    propagate_adjoints(m, tape, adjoint, gradient, m->output_instruction_count, m->instruction_count);
    for (i = 0; i < m->outputs; ++i) adjoint[m->output + i] += output_adjoint[i];
    propagate_adjoints(m, tape, adjoint, gradient, 0, m->output_instruction_count);
}

/* The plant's inputs are `u` plus the commands of `delay` (at least 1) steps before. The cost is the sum over steps of
 * weights[step][output] * (y - equilibrium)^2. Its gradient with respect to the dense weights is added to
 * `gradient`, unless that is null.
 * `scratch` is zero, with space for (steps + 1) * (both memories + commands) + outputs. */
EXPORT double rollout(const machine *plant, const machine *controller, const int *control_indices, int delay,
                      const double *u, const double *weights, const double *equilibrium, int steps, double discount,
                      double *scratch, double *gradient)
{
    const long width = plant->size + controller->size + controller->outputs;
    const long command_offset = width - controller->outputs;
    double *const adjoint = scratch + steps * width, *const output_adjoint = adjoint + width, cost = 0;
    int k, i;
    for (k = 0; k < steps; ++k) {
        double *const row = scratch + k * width;
        memcpy(plant->memory, u + k * plant->inputs, plant->inputs * sizeof *u);
        for (i = 0; k >= delay && i < controller->outputs; ++i)
            plant->memory[control_indices[i]] += row[plant->size + controller->output + i - delay * width];
        record_step(plant, row);
        for (i = 0; i < plant->outputs; ++i) {
            const double deviation = row[plant->output + i] - equilibrium[i];
            controller->memory[i] = row[plant->output + i];
            cost += weights[k * plant->outputs + i] * deviation * deviation;
        }
        record_step(controller, row + plant->size);
    }
    for (k = steps - 1; gradient && k >= 0; --k) {
        double *const row = scratch + k * width;
        reverse_step(controller, row + plant->size, adjoint + plant->size, row + command_offset, gradient);
        for (i = 0; i < plant->outputs; ++i)
            output_adjoint[i] = adjoint[plant->size + i]
                              + 2 * weights[k * plant->outputs + i] * (row[plant->output + i] - equilibrium[i]);
        reverse_step(plant, row, adjoint, output_adjoint, 0);
        for (i = 0; k >= delay && i < controller->outputs; ++i)
            row[command_offset + i - delay * width] = adjoint[control_indices[i]];
        for (i = 0; i < command_offset; ++i) adjoint[i] *= discount; /* bounds the adjoints of a chaotic loop */
    }
    return cost;
}
