{% set width, vectors, block = tiles.width, range(tiles.vectors), range(tiles.block_rows) %}
{% set interleave = "#pragma clang loop interleave_count(%d)" % ([tiles.vectors, 2] | min) %}
{# Fills `to` with vector v of a `run` of `count` neighbours. #}
{% macro copy_vector(to, count, operand) %}
{% set lanes = "for (int j = 0; j < %d; j++) ((float*)&%s)[j]" % (width, to) %}
{% if operand.type == "float" %}
if ((v + 1) * {{ width }} <= {{ count }}) {{ to }} = vload{{ width }}(v, run);
{% else %}
if ((v + 1) * {{ width }} <= {{ count }}) {{ lanes }} = {{ operand.decoded("run[v * %d + j]" % width) }};
{% endif %}
else {{ lanes }} = {{ operand.decoded("run[min(v * %d + j, %s - 1)]" % (width, count)) }};
{%- endmacro %}
const int item = get_group_id(0);
const int first_column = item % COLUMN_TILES * TILE_COLUMNS;
const int first_row = item / COLUMN_TILES % ROW_TILES * TILE_ROWS;
const int batch = item / (COLUMN_TILES * ROW_TILES) % BATCHES;
const int split = item / (COLUMN_TILES * ROW_TILES * BATCHES);
const int rows = min(TILE_ROWS, ROWS - first_row);
const int columns = min(TILE_COLUMNS, COLUMNS - first_column);
const int panels = (columns + PANEL_COLUMNS - 1) / PANEL_COLUMNS, vectors = panels * PANEL_COLUMNS / {{ width }};
const int first_k = split * SPLIT_K, last_k = min(first_k + SPLIT_K, K);
__global const float* a = {{ a.buffer }}{{ a.plus_start }};
__global const {{ b.type }}* b = {{ b.buffer }}{{ b.plus_start }};

// A panel has a spare row, or all would begin in the same set of the cache.
{{ vector }} tile[MOST_ROWS * MOST_COLUMNS / {{ width }}], packed[PACKED_FLOATS / PANEL_COLUMNS][{{ tiles.vectors }}];
#define tile_row(i) (tile + (i) * vectors)
#define panel(p) (packed + (p) * (STEP + 1))
#define packed_at(k, v) panel({{ "v" | over(tiles.vectors) }})[k][{{ "v" | modulo(tiles.vectors) }}]

// The last parts of a short K may be empty. They still take one round, which sets their sums to 0.
for (int panel_k = first_k; panel_k < max(last_k, first_k + 1); panel_k += STEP) {
    const int panel_size = min(STEP, last_k - panel_k);

    // Pack b into panels, so that the innermost loop reads it in order, whatever its strides.
    // Past the last row or column, the last one is read again. Those sums are never stored.
{% if packing == "rows" %}
    for (int k = 0; k < panel_size; k++) {
        __global const {{ b.type }}* run = b + b_k_place(panel_k + k) + first_column;
        prefetch(b + b_k_place(min(panel_k + k + 8, K - 1)) + first_column, columns);  // as no CPU sees that leap coming
        for (int v = 0; v < vectors; v++) {
            {{ copy_vector("packed_at(k, v)", "columns", b) | indent(12) }}
        }
    }
{% else %}
    int b_places[LONGEST_STEP], b_columns[{{ width }}];
    for (int k = 0; k < panel_size; k++) b_places[k] = b_k_place(panel_k + k);
    for (int v = 0; v < vectors; v++) {
        for (int j = 0; j < {{ width }}; j++) b_columns[j] = b_column(first_column + min(v * {{ width }} + j, columns - 1));
{% if packing == "runs" and b.type == "float" %}
        if ((v + 1) * {{ width }} <= columns && b_run_from(first_column + v * {{ width }}) >= {{ width }}) {
            for (int k = 0; k < panel_size; k++) packed_at(k, v) = vload{{ width }}(0, b + b_places[k] + b_columns[0]);
            continue;
        }
{% endif %}
        for (int k = 0; k < panel_size; k++) {
{% if packing == "transposed" %}
            if (k + {{ width }} <= panel_size && b_run_from(panel_k + k) >= {{ width }}) {
                {{ vector }} square[{{ width }}];
{% if b.type == "float" %}
                #pragma unroll
                for (int j = 0; j < {{ width }}; j++) square[j] = vload{{ width }}(0, b + b_places[k] + b_columns[j]);
{% else %}
                for (int j = 0; j < {{ width }}; j++) {
                    __global const ushort* run = b + b_places[k] + b_columns[j];
                    for (int i = 0; i < {{ width }}; i++) ((float*)&square[j])[i] = {{ b.decoded("run[i]") }};
                }
{% endif %}
                transpose{{ width }}(square);
                #pragma unroll
                for (int i = 0; i < {{ width }}; i++) packed_at(k + i, v) = square[i];
                k += {{ width - 1 }};
                continue;
            }
{% endif %}
            for (int j = 0; j < {{ width }}; j++) ((float*)&packed_at(k, v))[j] = {{ b.decoded("b[b_places[k] + b_columns[j]]") }};
        }
    }
{% endif %}

{% if tiles.copies_a == "rows" %}
    {{ vector }} strip[SHORTEST_STEP][STRIP_ROWS / {{ width }}];
{% elif not tiles.copies_a %}
    int a_places[LONGEST_STEP];
    for (int k = 0; k < panel_size; k++) a_places[k] = a_k_place(panel_k + k);
{% endif %}
    for (int i = 0; i < rows; i += BLOCK_ROWS) {
{% if tiles.copies_a == "rows" %}
        // Each step along K leads to another part of a's memory. So copy a strip of several blocks at once.
        const int in_strip = i % STRIP_ROWS, next_strip = i - in_strip + STRIP_ROWS;
        for (int k = 0; in_strip == 0 && k < panel_size; k++) {
            __global const float* run = a + a_k_place(panel_k + k) + first_row + i;
            for (int v = 0; v < STRIP_ROWS / {{ width }}; v++) {
                {{ copy_vector("strip[k][v]", "ROWS - first_row - i", a) | indent(16) }}
            }
        }
        const float* block = (float*)strip + in_strip;
{% elif tiles.copies_a == "k" %}
        // Copy a block of a's rows, which might otherwise push each other out of the cache.
        {{ vector }} block[BLOCK_ROWS][LONGEST_STEP / {{ width }} + 1];
        for (int r = 0; r < BLOCK_ROWS; r++) {
            __global const float* run = a + a_row(first_row + min(i + r, rows - 1)) + panel_k;
            for (int v = 0; v * {{ width }} < panel_size; v++) {
                {{ copy_vector("block[r][v]", "panel_size", a) | indent(16) }}
            }
        }
{% else %}
{% for r in block %}
        __global const float* a{{ r }} = a + a_row(first_row + min({{ "i" | plus(r) }}, rows - 1));
{% endfor %}
{% endif %}

        // The block stays in the nearest cache while the panels pass it, with all its sums in registers.
        for (int p = 0; p < panels; p++) {
{% if tiles.copies_a == "rows" %}
            // Meanwhile the next strip comes from memory, a little with each panel.
            for (int k = in_strip / BLOCK_ROWS * panels + p; k < panel_size; k += STRIP_ROWS / BLOCK_ROWS * panels) {
                const int next = next_strip < rows ? a_k_place(panel_k + k) + next_strip : a_k_place(min(panel_k + STEP + k, K - 1));
                prefetch(a + first_row + next, STRIP_ROWS);
            }
{% elif tiles.copies_a == "k" %}
            // Meanwhile the next block comes from memory, a little with each panel.
            for (int r = p; r < BLOCK_ROWS; r += panels) {
                prefetch(a + a_row(first_row + min(i + BLOCK_ROWS + r, rows - 1)) + panel_k, panel_size);
            }
{% endif %}
{% for r in block %}
            {{ vector }} {% for v in vectors %}sum{{ r }}{{ v }} = 0.0f{{ ";" if loop.last else ", " }}{% endfor +%}
{% endfor %}
            for (int k = 0; k < panel_size; k++) {
                const {{ vector }} {% for v in vectors %}b{{ v }} = panel(p)[k][{{ v }}]{{ ";" if loop.last else ", " }}{% endfor +%}
{% if not tiles.copies_a %}
                const int at = a_places[k];
{% endif %}
{% for r in block %}
{% set factor = {"rows": "block[%s]" % ("k * STRIP_ROWS" | plus(r)), "k": "((float*)block[%d])[k]" % r, "": "a%d[at]" % r}[tiles.copies_a] %}
               {% for v in vectors %} sum{{ r }}{{ v }} += {{ factor }} * b{{ v }};{% endfor +%}
{% endfor %}
            }
{% for r in block %}
            {{ vector }}* to{{ r }} = tile_row({{ "i" | plus(r) }}) + {{ "p" | times(tiles.vectors) }};
{% endfor %}
            if (panel_k > first_k) {
{% for r in block %}
               {% for v in vectors %} sum{{ r }}{{ v }} += to{{ r }}[{{ v }}];{% endfor +%}
{% endfor %}
            }
{% for r in block %}
           {% for v in vectors %} to{{ r }}[{{ v }}] = sum{{ r }}{{ v }};{% endfor +%}
{% endfor %}
        }
    }
}

{% if stores_columns %}
// The results of a column are neighbours in memory, so transpose the tile, {{ width }} columns at a time.
{{ vector }} transposed[{{ width }}][MOST_ROWS / {{ width }}];
for (int v = 0; v * {{ width }} < columns; v++) {
    for (int i = 0; i < rows; i += {{ width }}) {
        {{ vector }} square[{{ width }}];
        #pragma unroll
        for (int r = 0; r < {{ width }}; r++) square[r] = tile_row(min(i + r, rows - 1))[v];
        transpose{{ width }}(square);
        #pragma unroll
        for (int j = 0; j < {{ width }}; j++) transposed[j][i / {{ width }}] = square[j];
    }
    for (int j = 0; j < min({{ width }}, columns - v * {{ width }}); j++) {
        const int column = first_column + v * {{ width }} + j;
        {{ interleave }}
        for (int row = first_row; row < first_row + rows; row++) {
            const float dot_product = ((float*)transposed[j])[row - first_row];
            {{ epilogue | indent(12) }}
        }
    }
}
{% else %}
for (int row = first_row; row < first_row + rows; row++) {
    {{ interleave }}
    for (int column = first_column; column < first_column + columns; column++) {
        const float dot_product = ((float*)tile_row(row - first_row))[column - first_column];
        {{ epilogue | indent(8) }}
    }
}
{% endif %}
