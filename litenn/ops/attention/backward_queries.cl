{% import style as tiles with context %}
{% set own, passing = {"q": "HEAD_SIZE", "dout": "VALUE_SIZE"}, {"k": "HEAD_SIZE", "v": "VALUE_SIZE"} %}
{{ tiles.start(own, passing) }}
{{ tiles.load_own(own, "QUERIES") }}

// A softmax's gradient needs the weighted mean of its weights' gradients. That is dout · out.
float peak[OWN], inverse_total[OWN], mean[OWN];
EACH(i, OWN) {
    const int query = min(own_row(i), QUERIES - 1);
    peak[i] = peaks_at(query), inverse_total[i] = inverse_totals_at(query), mean[i] = 0.0f;
    EACH(f, FEATURES(VALUE_SIZE)) if (feature(f) < VALUE_SIZE) mean[i] += dout_at(query, feature(f)) * out_at(query, feature(f));
}
{{- tiles.across_lanes("mean", "sum") }}

float dq_sums[FEATURES(HEAD_SIZE)][OWN] ALIGNED = {{ "{{0.0f}}" }};
for (int first_passing = 0; first_passing < keys_seen_by(first_own + OWN_ROWS - 1); first_passing += PASSING_ROWS) {
    {{ tiles.load_passing(passing, "KEYS") | indent }}
    {{ tiles.dot_products("products", "q", "k", "HEAD_SIZE") | indent }}
    {{ tiles.dot_products("slopes", "dout", "v", "VALUE_SIZE") | indent }}

    // Compute the weights again, rather than keep them. The gradient of a weight becomes that of its score.
    EACH(j, PASSING) EACH(i, OWN) {
        const float weight = {{ exp }}(score(products[j][i], own_row(i), passing_row(j)) - peak[i]) * inverse_total[i];
{% if drops %}
        slopes[j][i] = after_dropout(slopes[j][i], own_row(i), passing_row(j));
{% endif %}
        slopes[j][i] = weight * (slopes[j][i] - mean[i]);
    }
    {{ tiles.add_weighted("dq_sums", "slopes", "k", "HEAD_SIZE") | indent }}
}

EACH(i, OWN) if (own_row(i) < QUERIES) {
    EACH(f, FEATURES(HEAD_SIZE)) if (feature(f) < HEAD_SIZE) dq_at(own_row(i), feature(f)) = dq_sums[f][i] * SCALE;
    {{ tiles.one_lane }}means_at(own_row(i)) = mean[i];
}
