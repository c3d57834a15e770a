#pragma once

#pragma OPENCL EXTENSION cl_khr_fp64 : enable

/* Moves one inner cell towards the mean of its four neighbours. */
static inline void relax(__global double *cell, int width, double omega)
{
    *cell += omega * (0.25 * (cell[-1] + cell[1] + cell[-width] + cell[width]) - *cell);
}
