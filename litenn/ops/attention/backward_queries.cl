{% import style as tiles with context %}
{% set queries, keys = {"q": "HEAD_SIZE", "dout": "VALUE_SIZE"}, {"k": "HEAD_SIZE", "v": "VALUE_SIZE"} %}
{{ tiles.start(queries, keys) }}
{{ tiles.load_own(queries, "QUERIES") }}

// A softmax's gradient needs the weighted mean of its weights' gradients. That is dout · out.
float row_max[QUERIES_EACH], inverse_total[QUERIES_EACH], mean[QUERIES_EACH];
EACH(i, QUERIES_EACH) {
    const int query = min(query_of(i), QUERIES - 1);
    row_max[i] = maxima_at(query), inverse_total[i] = inverse_totals_at(query), mean[i] = 0.0f;
    {{ tiles.each_feature }}(f, FEATURES(VALUE_SIZE)) if (feature(f) < VALUE_SIZE) mean[i] += dout_at(query, feature(f)) * out_at(query, feature(f));
}
{{- tiles.across_lanes("mean", "sum") }}

float dq_sums[FEATURES(HEAD_SIZE)][QUERIES_EACH] ALIGNED = {{ "{{0.0f}}" }};
for (int first_key = first_key_seen_by(first_query); first_key < end_of_keys_seen_by(first_query + QUERY_TILE - 1); first_key += KEY_TILE) {
    {{ tiles.load_passing(keys, "KEYS") | indent }}
    {{ tiles.dot_products("products", "q", "k", "HEAD_SIZE") | indent }}
    {{ tiles.dot_products("slopes", "dout", "v", "VALUE_SIZE") | indent }}

    // Compute the weights again, rather than keep them. The gradient of a weight becomes that of its score.
    EACH(j, KEYS_EACH) EACH(i, QUERIES_EACH) {
        const float weight = {{ exp }}(score(products[j][i], query_of(i), key_of(j)) - row_max[i]) * inverse_total[i];
{% if drops %}
        slopes[j][i] = after_dropout(slopes[j][i], query_of(i), key_of(j));
{% endif %}
        slopes[j][i] = weight * (slopes[j][i] - mean[i]);
    }
    {{ tiles.add_weighted("dq_sums", "slopes", "k", "HEAD_SIZE") | indent }}
}

{{ tiles.turn_back({"dq_sums": "HEAD_SIZE"}) -}}
EACH(i, QUERIES_EACH) if (query_of(i) < QUERIES) {
    {{ tiles.each_feature }}(f, FEATURES(HEAD_SIZE)) if (feature(f) < HEAD_SIZE) dq_at(query_of(i), feature(f)) = {{ tiles.turned("dq_sums") }} * SCALE;
    {{ tiles.one_lane }}means_at(query_of(i)) = mean[i];
}
