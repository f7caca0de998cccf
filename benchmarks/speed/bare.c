/* The C library functions that the compiler calls on a bare-metal Cortex-M4. They are unoptimised, and are counted. */
void *memset(void *to, int byte, unsigned n)
{
    while (n--) ((char *)to)[n] = (char)byte;
    return to;
}

void *memcpy(void *to, const void *from, unsigned n)
{
    while (n--) ((char *)to)[n] = ((const char *)from)[n];
    return to;
}
