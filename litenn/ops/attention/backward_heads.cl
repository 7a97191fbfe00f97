{# On a CPU only. One work-item takes backward_keys.cl through all tiles of a head, and so can add up dq too. #}
{% import style as tiles with context %}
{% from "ops/attention/sharing.cl" import each_query_head with context %}
{{ tiles.definitions() }}
const int batch = get_group_id(0);

// A softmax's gradient needs the weighted mean of its weights' gradients. That is dout · out.
{% call each_query_head() %}
for (int query = 0; query < QUERIES; query++) {
    float mean = 0.0f;
    EACH_FEATURE(f, VALUE_SIZE) mean += dout_at(query, f) * out_at(query, f);
    means_at(query) = mean;
    EACH_FEATURE(f, HEAD_SIZE) dq_at(query, f) = 0.0f;
}
{% endcall %}

for (int first_key = 0; first_key < KEYS; first_key += KEY_TILE) {
    {% filter indent %}{% include "ops/attention/backward_keys.cl" %}{% endfilter +%}
}
{% call each_query_head() %}
for (int query = 0; query < QUERIES; query++) EACH_FEATURE(f, HEAD_SIZE) dq_at(query, f) *= SCALE;
{% endcall %}
