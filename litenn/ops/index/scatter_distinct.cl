const int batch = get_group_id(0) / TILES, first = get_group_id(0) % TILES * TILE;
__global float* own_table = table + batch * ROWS;
{% if has_gaps %}
for (int row = get_local_id(0); row < ROWS; row += GROUP_SIZE) own_table[row] = 0.0f;
barrier(CLK_GLOBAL_MEM_FENCE);
{% endif %}
#pragma unroll 4
for (int i = get_local_id(0); i < min(TILE, COUNT - first); i += GROUP_SIZE) {
    const int source = batch * COUNT + first + i;
    own_table[ids[source]] = values[source];
}
