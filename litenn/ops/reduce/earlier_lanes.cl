// The sum of `value` over the lanes before this one. Each round doubles how far back the sums reach.
{{ type }} {{ type }}_sum_of_earlier_lanes({{ type }} value, volatile __local {{ type }}* shared, int lane, int lanes) {
    volatile __local {{ type }}* mine = shared + get_local_id(0);
    *mine = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int reach = 1; reach < lanes; reach *= 2) {
        if (lane >= reach) value += mine[-reach];
        barrier(CLK_LOCAL_MEM_FENCE);
        *mine = value;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    value = 0;
    if (lane > 0) value = mine[-1];
    barrier(CLK_LOCAL_MEM_FENCE);  // before anyone uses `shared` again
    return value;
}
