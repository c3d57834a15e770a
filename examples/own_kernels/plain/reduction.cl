/* Each work group adds up its share of x. A second launch, of one group, adds up those sums. */
static inline void add_up(int n, __global const float *x, __local float *shared, __global float *sums)
{
    const int item = get_local_id(0), stride = get_global_size(0);
    float sum[CHAINS] = {0}; /* independent sums, whose loads overlap */
    for (int i = get_global_id(0); i < n; i += CHAINS * stride)
        for (int j = 0; j < CHAINS; j++) sum[j] += i + j * stride < n ? x[i + j * stride] : 0;
    for (int j = 1; j < CHAINS; j++) sum[0] += sum[j];

    shared[item] = sum[0];
    for (int step = GROUP / 2; step; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < step) shared[item] += shared[item + step];
    }
    if (!item) sums[get_group_id(0)] = shared[0];
}

__kernel void begin(int n, __global const float *x, __local float *shared, __global float *sums)
{
    add_up(n, x, shared, sums);
}

__kernel void finish(__global const float *sums, __local float *shared, __global float *total)
{
    add_up(GROUPS, sums, shared, total);
}
