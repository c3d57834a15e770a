<%namespace name="positions" file="positions.mako"/>
<%positions:kernel>
    /* Philox 2x32, on the counter (position, call). */
    unsigned left = position, right = (unsigned)call[0], round_key = key[0];
    for (int turn = 0; turn < ${rounds}; turn++) {
        const unsigned high = ${dialect.multiply_high("left", multiplier)}, low = left * ${multiplier};
        left = high ^ right ^ round_key, right = low, round_key += ${key_step};
    }
    y[position] = left >> ${dropped_bits};
</%positions:kernel>
