// The {{ reducer.name }} of `value` over the lanes of a row, whose local ids lie `spacing` apart.
// Each round halves the lanes that are still at work. Every lane gets the result.
// Without `volatile`, PoCL 7 keeps a stale value across the barriers.
{{ type }} {{ type }}_{{ reducer.name }}_of_lanes({{ type }} value, volatile __local {{ type }}* shared, int lane, int lanes, int spacing) {
    volatile __local {{ type }}* mine = shared + get_local_id(0);
    *mine = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int active = lanes / 2; active > 0; active /= 2) {
        if (lane < active) *mine = {{ reducer.code.format("*mine", "mine[active * spacing]") }};
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    value = mine[-lane * spacing];
    barrier(CLK_LOCAL_MEM_FENCE);  // before anyone uses `shared` again
    return value;
}
