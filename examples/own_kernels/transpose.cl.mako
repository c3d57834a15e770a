## A work group turns one tile around in local memory, so that both its reads and its writes run along rows.
<% step = tile // rows_per_item %>
${signature}
{
    /* With a skew, the cells of a column lie in different banks. */
    __local float block[${tile}][${tile + skew}];
    const int i = get_local_id(0), j = get_local_id(1);
    const int left = get_group_id(0) * ${tile}, top = get_group_id(1) * ${tile};

    for (int k = j; k < ${tile}; k += ${step})
        if (top + k < ${rows} && left + i < ${columns})
            block[k][i] = x[(top + k) * ${columns} + left + i];
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int k = j; k < ${tile}; k += ${step})
        if (left + k < ${columns} && top + i < ${rows})
            y[(left + k) * ${rows} + top + i] = block[i][k];
}
