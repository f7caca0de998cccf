/* The limits of this core: its clock frequency, and its bandwidth in repeated reads of one block of memory. */
typedef long long vector __attribute__((vector_size(32), aligned(32)));

/* Takes 1000 * n cycles. */
void run_cycles(int n)
{
    long x = 1;
    while (n--) __asm__ volatile(".rept 1000\nadd %0, %0\n.endr" : "+r"(x));
}

void read_memory(const vector *data, int vector_count, int repeat_count)
{
    vector a = {0}, b = {0}, c = {0}, d = {0};
    while (repeat_count--)
#pragma GCC unroll 4
        for (const vector *p = data; p < data + vector_count; p += 4) a ^= p[0], b ^= p[1], c ^= p[2], d ^= p[3];
    *(volatile long long *)data = (a ^ b ^ c ^ d)[0] + (a ^ b ^ c ^ d)[3];
}
