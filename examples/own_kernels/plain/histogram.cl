/* Adds a histogram of bytes to `counts`. A work group first counts in COPIES histograms in local memory, where its
 * atomic additions meet less often. Each work item takes SHARE bytes. */
__kernel void histogram(int n, __global const uchar *bytes, __global uint *counts)
{
    __local uint own[COPIES * 256];
    const int item = get_local_id(0), items = get_local_size(0), first = get_group_id(0) * items * SHARE + item;
    for (int i = item; i < COPIES * 256; i += items) own[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int i = first; i < min(n, first + items * SHARE); i += items)
        atomic_inc(&own[bytes[i] * COPIES + item % COPIES]);
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int bin = item; bin < 256; bin += items) {
        uint count = 0;
        for (int i = 0; i < COPIES; i++) count += own[bin * COPIES + i];
        if (count) atomic_add(&counts[bin], count);
    }
}
