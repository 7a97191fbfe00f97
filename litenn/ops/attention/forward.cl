{% import style as tiles with context %}
{% set queries, keys = {"q": "HEAD_SIZE"}, {"k": "HEAD_SIZE", "v": "VALUE_SIZE"} %}
{{ tiles.start(queries, keys) }}
{{ tiles.load_own(queries, "QUERIES") }}

// For each query: the highest score so far, and the sums of e^(score - row_max) and of the values that those weigh.
float row_max[QUERIES_EACH], total[QUERIES_EACH], mixed[FEATURES(VALUE_SIZE)][QUERIES_EACH] ALIGNED = {{ "{{0.0f}}" }};
EACH(i, QUERIES_EACH) row_max[i] = -FLT_MAX, total[i] = 0.0f;

for (int first_key = first_key_seen_by(first_query); first_key < end_of_keys_seen_by(first_query + QUERY_TILE - 1); first_key += KEY_TILE) {
    {{ tiles.load_passing(keys, "KEYS") | indent }}
    {{ tiles.dot_products("weights", "q", "k", "HEAD_SIZE") | indent }}

    float new_max[QUERIES_EACH];
    EACH(i, QUERIES_EACH) new_max[i] = row_max[i];
    EACH(j, KEYS_EACH) EACH(i, QUERIES_EACH) {
        weights[j][i] = score(weights[j][i], query_of(i), key_of(j));
        new_max[i] = weights[j][i] > new_max[i] ? weights[j][i] : new_max[i];  // a NaN lives on in its weight
    }
    {{- tiles.across_lanes("new_max", "max") | indent }}

    // A higher maximum shrinks all that was summed under the old one.
    float shrink[QUERIES_EACH];
    EACH(i, QUERIES_EACH) {
        shrink[i] = {{ exp }}(row_max[i] - new_max[i]);
        total[i] *= shrink[i];
        row_max[i] = new_max[i];
    }
    EACH(f, FEATURES(VALUE_SIZE)) EACH(i, QUERIES_EACH) mixed[f][i] *= shrink[i];
    EACH(j, KEYS_EACH) EACH(i, QUERIES_EACH) {
        weights[j][i] = {{ exp }}(weights[j][i] - row_max[i]);
        total[i] += weights[j][i];
{% if drops %}
        weights[j][i] = after_dropout(weights[j][i], query_of(i), key_of(j));
{% endif %}
    }
    {{ tiles.add_weighted("mixed", "weights", "v", "VALUE_SIZE") | indent }}
}
{{- tiles.across_lanes("total", "sum") }}

{{ tiles.turn_back({"mixed": "VALUE_SIZE"}) -}}
EACH(i, QUERIES_EACH) if (query_of(i) < QUERIES) {
    const float inverse_total = total[i] == 0.0f ? 0.0f : 1.0f / total[i];  // a query that sees nothing gives zeros
    {{ tiles.each_feature }}(f, FEATURES(VALUE_SIZE)) if (feature(f) < VALUE_SIZE) out_at(query_of(i), feature(f)) = {{ tiles.turned("mixed") }} * inverse_total;
    {{ tiles.one_lane }}maxima_at(query_of(i)) = row_max[i], inverse_totals_at(query_of(i)) = inverse_total;
}
