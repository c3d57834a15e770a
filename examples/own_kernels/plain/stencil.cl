/* One red-black sweep of successive over-relaxation, in place. A cell's neighbours all have the other colour.
 * A work item takes one cell in each of ROWS rows. */
#include "stencil.h"

static inline void sweep(int height, int width, double omega, __global double *grid, int colour)
{
    for (int i = 0; i < ROWS; i++) {
        const int y = 1 + get_global_id(1) * ROWS + i, x = 1 + 2 * get_global_id(0) + (y + 1 + colour) % 2;
        if (y < height - 1 && x < width - 1) relax(grid + y * width + x, width, omega);
    }
}

__kernel void red_cells(int height, int width, double omega, __global double *grid)
{
    sweep(height, width, omega, grid, 0);
}

__kernel void black_cells(int height, int width, double omega, __global double *grid)
{
    sweep(height, width, omega, grid, 1);
}
