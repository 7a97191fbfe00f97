{% macro each_element(turn) %}
#pragma unroll
for (uint part = 0; part < {{ parts }}; part++) {
    const uint at = get_local_id(0) + part * {{ group_size }};
    const int map = at / (TILE * TILE), y = at / TILE % TILE, x = at % TILE;
    const int tile_y = {{ rotated(turn, "TILE")[0] }}, tile_x = {{ rotated(turn, "TILE")[1] }};
    const int map_y = top + tile_y, map_x = left + tile_x;
    const int row = (first_map + map) / CHANNELS, c = (first_map + map) % CHANNELS;
    if (map < MAPS && row < {{ rows }} && map_y < SIDE && map_x < SIDE)
        {{ caller() | trim | indent(8) }}
}
{%- endmacro %}
{% macro in_copy(copy) %}
copies_at({{ copy }}, row, c, {{ rotated(-turns[copy], "SIDE", "map_y", "map_x") | join(", ") }})
{%- endmacro %}
const uint group = get_group_id(0);
const uint first_map = group / (TILES * TILES) * MAPS;
const int top = group / TILES % TILES * TILE, left = group % TILES * TILE;

// A rotated tile is walked along its columns. With an odd pitch, those lie on different banks.
{% if spreads %}
__local {{ type }} tile[MAPS][TILE][TILE | 1];
{% call each_element(0) %}
tile[map][y][x] = maps_at(row, c, map_y, map_x);
{% endcall +%}
barrier(CLK_LOCAL_MEM_FENCE);
{% for copy in range(4) %}

// Copy {{ copy }}, rotated by {{ 90 * turns[copy] }} degrees. (y, x) counts through it, so that neighbours write neighbours.
{% call each_element(turns[copy]) %}
{{ in_copy(copy) }} = tile[map][tile_y][tile_x];
{% endcall +%}
{% endfor %}
{% else %}
__local {{ type }} tiles[4][MAPS][TILE][TILE | 1];
{% for copy in range(4) %}

// Copy {{ copy }}, rotated by {{ 90 * turns[copy] }} degrees. (y, x) counts through it, so that neighbours read neighbours.
{% call each_element(turns[copy]) %}
tiles[{{ copy }}][map][tile_y][tile_x] = {{ in_copy(copy) }};
{% endcall +%}
{% endfor %}
barrier(CLK_LOCAL_MEM_FENCE);

{% call each_element(0) %}
maps_at(row, c, map_y, map_x) =
    tiles[0][map][y][x] + tiles[1][map][y][x] + tiles[2][map][y][x] + tiles[3][map][y][x];
{% endcall +%}
{% endif %}
