{% import style as tiles with context %}
{% set own, passing = {"k": "HEAD_SIZE", "v": "VALUE_SIZE"}, {"q": "HEAD_SIZE", "dout": "VALUE_SIZE"} %}
{{ tiles.start(own, passing) }}
{{ tiles.load_own(own, "KEYS") }}

float dk_sums[FEATURES(HEAD_SIZE)][OWN] ALIGNED = {{ "{{0.0f}}" }}, dv_sums[FEATURES(VALUE_SIZE)][OWN] ALIGNED = {{ "{{0.0f}}" }};
for (int first_passing = first_query_to_see(first_own); first_passing < QUERIES; first_passing += PASSING_ROWS) {
    {{ tiles.load_passing(passing, "QUERIES") | indent }}
    {{ tiles.dot_products("weights", "k", "q", "HEAD_SIZE") | indent }}
    {{ tiles.dot_products("slopes", "v", "dout", "VALUE_SIZE") | indent }}

    // Products become weights, and the gradient of a weight becomes that of its score.
    EACH(j, PASSING) {
        const int query = min(passing_row(j), QUERIES - 1);
        const float peak = peaks_at(query), inverse_total = inverse_totals_at(query), mean = means_at(query);
        EACH(i, OWN) {
            weights[j][i] = {{ exp }}(score(weights[j][i], passing_row(j), own_row(i)) - peak) * inverse_total;
{% if drops %}
            slopes[j][i] = weights[j][i] * (after_dropout(slopes[j][i], query, own_row(i)) - mean);
            weights[j][i] = after_dropout(weights[j][i], query, own_row(i));
{% else %}
            slopes[j][i] = weights[j][i] * (slopes[j][i] - mean);
{% endif %}
        }
    }
    {{ tiles.add_weighted("dv_sums", "weights", "dout", "VALUE_SIZE") | indent }}
    {{ tiles.add_weighted("dk_sums", "slopes", "q", "HEAD_SIZE") | indent }}
}

EACH(i, OWN) if (own_row(i) < KEYS) {
    EACH(f, FEATURES(HEAD_SIZE)) if (feature(f) < HEAD_SIZE) dk_at(own_row(i), feature(f)) = dk_sums[f][i] * SCALE;
    EACH(f, FEATURES(VALUE_SIZE)) if (feature(f) < VALUE_SIZE) dv_at(own_row(i), feature(f)) = dv_sums[f][i];
}
