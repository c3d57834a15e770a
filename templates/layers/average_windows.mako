## Each lane sums one window. Taps in the padding add nothing, but may count towards the divisor.
<%namespace name="sweep" file="sweep.mako"/>
<%sweep:kernel functions="${problem.quadratic}" args="vectors, run">
    const int image = ${image_start};
    vfloat sum = ${vectors.splat("0.0f")};
    int divisor = 0;
    % if block:
        vfloat earlier_blocks = sum;
        int taps = 0;
    % endif
    for (int ky = 0; ky < ${problem.kernel[0]}; ky++) {
        const int iy = ${tap_y};
        % if tests_rows:
            const int row_counts = ${row_counts}, row_is_inside = ${row_is_inside};
        % else:
            const int row_counts = 1, row_is_inside = 1;
        % endif
        for (int kx = 0; kx < ${problem.kernel[1]}; kx++) {
            const int ix = ${tap_x};
            % if tests_columns[run.segment]:
                divisor += row_counts && ${column_counts};
                if (!row_is_inside || !(${column_is_inside})) continue;
            % else:
                divisor += row_counts;
                if (!row_is_inside) continue;
            % endif
            const int from = ${tap_index};
            const vfloat tap = ${vectors.load("x", "from", run.length, lane_stride)};
            sum += ${"tap * tap" if problem.quadratic else "tap"};
            % if block:
                if (++taps % ${block} == 0) earlier_blocks += sum, sum = ${vectors.splat("0.0f")};
            % endif
        }
    }
    const vfloat mean = ${"(earlier_blocks + sum)" if block else "sum"} / (float)divisor;
    const vfloat result = ${vectors.call("sqrt", "mean") if problem.quadratic else "mean"};
</%sweep:kernel>
