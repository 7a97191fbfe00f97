{% import style as tiles with context %}
{% from "ops/attention/sharing.cl" import each_query_head with context %}
{% set keys, queries = {"k": "HEAD_SIZE", "v": "VALUE_SIZE"}, {"q": "HEAD_SIZE", "dout": "VALUE_SIZE"} %}
{{ tiles.start(keys, queries) }}
{{ tiles.load_own(keys, "KEYS") }}

float dk_sums[FEATURES(HEAD_SIZE)][KEYS_EACH] ALIGNED = {{ "{{0.0f}}" }}, dv_sums[FEATURES(VALUE_SIZE)][KEYS_EACH] ALIGNED = {{ "{{0.0f}}" }};
{% call each_query_head() %}
for (int first_query = first_query_to_see(first_key); first_query < end_of_queries_to_see(first_key + KEY_TILE - 1); first_query += QUERY_TILE) {
    {{ tiles.load_passing(queries, "QUERIES") | indent }}
    {{ tiles.dot_products("weights", "k", "q", "HEAD_SIZE") | indent }}
    {{ tiles.dot_products("slopes", "v", "dout", "VALUE_SIZE") | indent }}

    // Products become weights, and the gradient of a weight becomes that of its score.
    EACH(j, QUERIES_EACH) {
        const int query = min(query_of(j), QUERIES - 1);
        const float row_max = maxima_at(query), inverse_total = inverse_totals_at(query), mean = means_at(query);
        EACH(i, KEYS_EACH) {
            weights[j][i] = {{ exp }}(score(weights[j][i], query_of(j), key_of(i)) - row_max) * inverse_total;
{% if drops %}
            slopes[j][i] = weights[j][i] * (after_dropout(slopes[j][i], query, key_of(i)) - mean);
            weights[j][i] = after_dropout(weights[j][i], query, key_of(i));
{% else %}
            slopes[j][i] = weights[j][i] * (slopes[j][i] - mean);
{% endif %}
        }
    }
    {{ tiles.add_weighted("dv_sums", "weights", "dout", "VALUE_SIZE") | indent }}
    {{ tiles.add_weighted("dk_sums", "slopes", "q", "HEAD_SIZE") | indent }}
{% if owns_head %}
    {{ tiles.add_to_dq() | indent }}
{% endif %}
}
{% endcall %}

{{ tiles.turn_back({"dk_sums": "HEAD_SIZE", "dv_sums": "VALUE_SIZE"}) -}}
EACH(i, KEYS_EACH) if (key_of(i) < KEYS) {
    {{ tiles.each_feature }}(f, FEATURES(HEAD_SIZE)) if (feature(f) < HEAD_SIZE) dk_at(key_of(i), feature(f)) = {{ tiles.turned("dk_sums") }} * SCALE;
    {{ tiles.each_feature }}(f, FEATURES(VALUE_SIZE)) if (feature(f) < VALUE_SIZE) dv_at(key_of(i), feature(f)) = {{ tiles.turned("dv_sums") }};
}
