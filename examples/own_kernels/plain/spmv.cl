/* y = a * x, for a matrix in compressed sparse rows. A team of TEAM work items shares each row. */
__kernel void spmv(int rows, __global const int *starts, __global const int *columns, __global const float *values,
                   __global const float *x, __global float *y)
{
    __local float sums[GROUP];
    const int item = get_local_id(0), lane = item % TEAM, row = get_global_id(0) / TEAM;
    float sum = 0;
    if (row < rows)
        for (int i = starts[row] + lane; i < starts[row + 1]; i += TEAM) sum += values[i] * x[columns[i]];

    sums[item] = sum;
    for (int step = TEAM / 2; step; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < step) sums[item] += sums[item + step];
    }
    if (!lane && row < rows) y[row] = sums[item];
}
