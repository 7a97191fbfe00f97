{% import style as tiles with context %}
{% set own, passing = {"q": "HEAD_SIZE"}, {"k": "HEAD_SIZE", "v": "VALUE_SIZE"} %}
{{ tiles.start(own, passing) }}
{{ tiles.load_own(own, "QUERIES") }}

// For each query: the highest score so far, and the sums of e^(score - peak) and of the values that those weigh.
float peak[OWN], total[OWN], mixed[FEATURES(VALUE_SIZE)][OWN] ALIGNED = {{ "{{0.0f}}" }};
EACH(i, OWN) peak[i] = -FLT_MAX, total[i] = 0.0f;

for (int first_passing = 0; first_passing < keys_seen_by(first_own + OWN_ROWS - 1); first_passing += PASSING_ROWS) {
    {{ tiles.load_passing(passing, "KEYS") | indent }}
    {{ tiles.dot_products("weights", "q", "k", "HEAD_SIZE") | indent }}

    float new_peak[OWN];
    EACH(i, OWN) new_peak[i] = peak[i];
    EACH(j, PASSING) EACH(i, OWN) {
        weights[j][i] = score(weights[j][i], own_row(i), passing_row(j));
        new_peak[i] = weights[j][i] > new_peak[i] ? weights[j][i] : new_peak[i];  // a NaN lives on in its weight
    }
    {{- tiles.across_lanes("new_peak", "peak") | indent }}

    // A higher peak shrinks all that was summed under the old one.
    float shrink[OWN];
    EACH(i, OWN) {
        shrink[i] = {{ exp }}(peak[i] - new_peak[i]);
        total[i] *= shrink[i];
        peak[i] = new_peak[i];
    }
    EACH(f, FEATURES(VALUE_SIZE)) EACH(i, OWN) mixed[f][i] *= shrink[i];
    EACH(j, PASSING) EACH(i, OWN) {
        weights[j][i] = {{ exp }}(weights[j][i] - peak[i]);
        total[i] += weights[j][i];
{% if drops %}
        weights[j][i] = after_dropout(weights[j][i], own_row(i), passing_row(j));
{% endif %}
    }
    {{ tiles.add_weighted("mixed", "weights", "v", "VALUE_SIZE") | indent }}
}
{{- tiles.across_lanes("total", "sum") }}

EACH(i, OWN) if (own_row(i) < QUERIES) {
    const float inverse_total = total[i] == 0.0f ? 0.0f : 1.0f / total[i];  // a query that sees nothing gives zeros
    EACH(f, FEATURES(VALUE_SIZE)) if (feature(f) < VALUE_SIZE) out_at(own_row(i), feature(f)) = mixed[f][i] * inverse_total;
    {{ tiles.one_lane }}peaks_at(own_row(i)) = peak[i], inverse_totals_at(own_row(i)) = inverse_total;
}
