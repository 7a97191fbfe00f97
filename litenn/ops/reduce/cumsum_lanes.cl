{% macro each_term() %}
#pragma unroll
for (int i = 0; i < EACH; i++) {
    const int place = i * GROUP_SIZE + item, chunk = first_chunk + place / CHUNK;
    const int before = chunk / CHUNKS, step = chunk % CHUNKS * CHUNK + place % CHUNK;
    const bool is_real = before < BEFORE && step < LENGTH;
    {{ caller() | trim }}
}
{%- endmacro %}
// A gap after every 32 terms spreads the work-items' stretches over the banks.
#define tile_at(place) tile[(place) + (place) / 32]
{{ declare_tile }}
{{ declare_sums }}
const int item = get_local_id(0), first_chunk = get_group_id(0) * (EACH * GROUP_SIZE / CHUNK);

// Neighbouring work-items load and store neighbouring terms. In between, each owns a stretch of them.
{% call each_term() %}
tile_at(place) = is_real ? terms_at(before, step, 0) : 0;
{% endcall +%}
barrier(CLK_LOCAL_MEM_FENCE);

{{ type }} total = 0;
for (int i = 0; i < EACH; i++) tile_at(item * EACH + i) = total += tile_at(item * EACH + i);
const {{ type }} earlier = {{ sum_of_earlier_lanes }}(total, sums, item % (CHUNK / EACH), CHUNK / EACH);
for (int i = 0; i < EACH; i++) tile_at(item * EACH + i) += earlier;
barrier(CLK_LOCAL_MEM_FENCE);

{% call each_term() %}
if (is_real) totals[before * LENGTH + step] = tile_at(place);
{% endcall +%}
