{% set width, vectors, block = tiles.width, range(tiles.vectors), range(tiles.block_rows) %}
const int item = get_group_id(0);
const int first_column = item % COLUMN_TILES * TILE_COLUMNS;
const int first_row = item / COLUMN_TILES % ROW_TILES * TILE_ROWS;
const int batch = item / (COLUMN_TILES * ROW_TILES) % BATCHES;
const int split = item / (COLUMN_TILES * ROW_TILES * BATCHES);
const int rows = min(TILE_ROWS, ROWS - first_row);
const int columns = min(TILE_COLUMNS, COLUMNS - first_column);
const int first_k = split * SPLIT_K, last_k = min(first_k + SPLIT_K, K);
__global const float* a = {{ a.start }};
__global const {{ b.type }}* b = {{ b.start }};

{{ vector }} tile[MOST_ROWS][{{ tiles.vectors }}];
{{ vector }} panel[LONGEST_STEP][{{ tiles.vectors }}];
int a_places[LONGEST_STEP], b_places[LONGEST_STEP];

// Past the last row or column, the last one is read again. Those sums are never stored.
int b_columns[TILE_COLUMNS];
for (int j = 0; j < TILE_COLUMNS; j++) b_columns[j] = b_column(first_column + min(j, columns - 1));

// The last parts of a short K may be empty. They still take one round, which sets their sums to 0.
for (int panel_k = first_k; panel_k < max(last_k, first_k + 1); panel_k += STEP) {
    const int panel_size = min(STEP, last_k - panel_k);
    for (int k = 0; k < panel_size; k++) {
        a_places[k] = a_k_place(panel_k + k);
        b_places[k] = b_k_place(panel_k + k);
    }

    // Pack a panel of b, so that the loop below reads it in order, whatever its strides.
    for (int k = 0; k < panel_size; k++) {
{% if packing == "rows" %}
        if (columns == TILE_COLUMNS) {
{% for v in vectors if b.type == "float" %}
            panel[k][{{ v }}] = vload{{ width }}({{ v }}, b + b_places[k] + first_column);
{% else %}
            for (int j = 0; j < TILE_COLUMNS; j++) ((float*)panel[k])[j] = {{ b.decoded("b[b_places[k] + first_column + j]") }};
{% endfor %}
            continue;
        }
{% elif packing == "transposed" %}
        if (k + {{ width }} <= panel_size && b_k_run(panel_k + k) >= {{ width }}) {
            for (int v = 0; v < {{ tiles.vectors }}; v++) {
                {{ vector }} square[{{ width }}];
{% if b.type == "float" %}
                #pragma unroll
                for (int j = 0; j < {{ width }}; j++) square[j] = vload{{ width }}(0, b + b_places[k] + b_columns[v * {{ width }} + j]);
{% else %}
                for (int j = 0; j < {{ width }}; j++) {
                    __global const ushort* run = b + b_places[k] + b_columns[v * {{ width }} + j];
                    for (int i = 0; i < {{ width }}; i++) ((float*)&square[j])[i] = {{ b.decoded("run[i]") }};
                }
{% endif %}
                transpose{{ width }}(square);
                #pragma unroll
                for (int i = 0; i < {{ width }}; i++) panel[k + i][v] = square[i];
            }
            k += {{ width - 1 }};
            continue;
        }
{% endif %}
        for (int j = 0; j < TILE_COLUMNS; j++) ((float*)panel[k])[j] = {{ b.decoded("b[b_places[k] + b_columns[j]]") }};
    }

    // {{ tiles.block_rows }} rows at a time, with all their sums in registers.
    for (int i = 0; i < rows; i += {{ tiles.block_rows }}) {
{% for r in block %}
        __global const float* a{{ r }} = a + a_row(first_row + min({{ "i" | plus(r) }}, rows - 1));
{% endfor %}
{% for r in block %}
        {{ vector }} {% for v in vectors %}sum{{ r }}{{ v }} = 0.0f{{ ";" if loop.last else ", " }}{% endfor +%}
{% endfor %}
        for (int k = 0; k < panel_size; k++) {
            const int at = a_places[k];
            const {{ vector }} {% for v in vectors %}b{{ v }} = panel[k][{{ v }}]{{ ";" if loop.last else ", " }}{% endfor +%}
{% for r in block %}
           {% for v in vectors %} sum{{ r }}{{ v }} += a{{ r }}[at] * b{{ v }};{% endfor +%}
{% endfor %}
        }
        if (panel_k > first_k) {
{% for r in block %}
           {% for v in vectors %} sum{{ r }}{{ v }} += tile[{{ "i" | plus(r) }}][{{ v }}];{% endfor +%}
{% endfor %}
        }
{% for r in block %}
       {% for v in vectors %} tile[{{ "i" | plus(r) }}][{{ v }}] = sum{{ r }}{{ v }};{% endfor +%}
{% endfor %}
    }
}

{% if stores_columns %}
// The results of a column are neighbours in memory, so transpose the tile, {{ width }} columns at a time.
{{ vector }} transposed[{{ width }}][MOST_ROWS / {{ width }}];
for (int v = 0; v * {{ width }} < columns; v++) {
    for (int i = 0; i < rows; i += {{ width }}) {
        {{ vector }} square[{{ width }}];
        #pragma unroll
        for (int r = 0; r < {{ width }}; r++) square[r] = tile[min(i + r, rows - 1)][v];
        transpose{{ width }}(square);
        #pragma unroll
        for (int j = 0; j < {{ width }}; j++) transposed[j][i / {{ width }}] = square[j];
    }
    for (int j = 0; j < min({{ width }}, columns - v * {{ width }}); j++) {
        const int column = first_column + v * {{ width }} + j;
        for (int row = first_row; row < first_row + rows; row++) {
            const float dot_product = ((float*)transposed[j])[row - first_row];
            {{ epilogue | indent(12) }}
        }
    }
}
{% else %}
for (int row = first_row; row < first_row + rows; row++) {
    for (int column = first_column; column < first_column + columns; column++) {
        const float dot_product = ((float*)tile[row - first_row])[column - first_column];
        {{ epilogue | indent(8) }}
    }
}
{% endif %}
