{% from "ops/conv/direct_parts.cl" import each_weight, load, load_column with context %}
// Items that read the same pixels under other taps lie close together, so that they share a cache.
const int lane = (uint)item % LANES, i = (uint)item / LANES % {{ tap_columns }}, rest = (uint)item / (LANES * {{ tap_columns }});
{% if is_last %}
const int pack = lane, part = rest;
{% else %}
const int pack = rest % PACKS, part = rest / PACKS * LANES + lane;
{% endif %}

float sums[TAPS_Y][WEIGHTS] = { {0.0f} };
for (uint band = part; band < ALL_BANDS; band += PARTS) {
    const int x = band % OUT_W, top = band / OUT_W % BANDS * BAND, n = band / (OUT_W * BANDS{{ " * OUT_D" if is_volume }});
{% if is_volume %}
    const int z = band / (OUT_W * BANDS) % OUT_D;
{% endif %}
    {{ load_column(image, false) | indent }}
    float grads[BAND][PACK_OUT];
    #pragma unroll
    for (int r = 0; r < BAND; r++) {
        {{ load("grads[r]", dy, "PACK_OUT", "z", "min(top + r, OUT_H - 1)", "x") | indent(8) }}
    }
    #pragma unroll
    for (int r = 0; r < BAND; r++) {
        if (top + r >= OUT_H) continue;
        #pragma unroll
        for (int j = 0; j < TAPS_Y; j++) {
            {{ each_weight("sums[j][w] += grads[r][o] * pixels[slot(r, j)][c];") | indent(12) }}
        }
    }
}

#pragma unroll
for (int j = 0; j < TAPS_Y; j++) {
    #pragma unroll
    for (int w = 0; w < WEIGHTS; w++) {
        partial_sums[(((rest * {{ tap_columns }} + i) * TAPS_Y + j) * WEIGHTS + w) * LANES + lane] = sums[j][w];
    }
}
