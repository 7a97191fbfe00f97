{% import style as tiles with context %}
{% set own, passing = {"q": "DEPTH", "dout": "VALUE_DEPTH"}, {"k": "DEPTH", "v": "VALUE_DEPTH"} %}
{{ tiles.start(own, passing) }}
{{ tiles.load_own(own, "QUERIES") }}

// A softmax's gradient needs the weighted mean of its weights' gradients. That is dout · out.
float peak[OWN], share[OWN], mean[OWN];
EACH(i, OWN) {
    const int query = min(own_line(i), QUERIES - 1);
    peak[i] = peaks_at(query), share[i] = shares_at(query), mean[i] = 0.0f;
    EACH(f, FEATURES(VALUE_DEPTH)) if (feature(f) < VALUE_DEPTH) mean[i] += dout_at(query, feature(f)) * out_at(query, feature(f));
}
{{- tiles.across_lanes("mean", "four.x + four.y + four.z + four.w") }}

float dq_sums[FEATURES(DEPTH)][OWN] ALIGNED = {{ "{{0.0f}}" }};
for (int first_passing = 0; first_passing < keys_seen_by(first_own + OWN_LINES - 1); first_passing += PASSING_LINES) {
    {{ tiles.load_passing(passing, "KEYS") | indent }}
    {{ tiles.dot_products("products", "q", "k", "DEPTH") | indent }}
    {{ tiles.dot_products("slopes", "dout", "v", "VALUE_DEPTH") | indent }}

    // Compute the weights again, rather than keep them. The gradient of a weight becomes that of its score.
    EACH(j, PASSING) EACH(i, OWN) {
        const float weight = {{ exp }}(score(products[j][i], own_line(i), passing_line(j)) - peak[i]) * share[i];
        slopes[j][i] = weight * (slopes[j][i] - mean[i]);
    }
    {{ tiles.add_weighted("dq_sums", "slopes", "k", "DEPTH") | indent }}
}

EACH(i, OWN) if (own_line(i) < QUERIES) {
    EACH(f, FEATURES(DEPTH)) if (feature(f) < DEPTH) dq_at(own_line(i), feature(f)) = dq_sums[f][i] * SCALE;
    {{ tiles.one_lane }}means_at(own_line(i)) = mean[i];
}
