{# One unit's step in each pass of a GRU. step.cl says what surrounds it. #}
{% set gates = ["reset", "keep", "candidate"] %}
{% set saved = gates + ["candidate_product", "h"] %}
{% set forward %}
const float reset = sigmoid(reset_input + reset_product);
const float keep = sigmoid(keep_input + keep_product);
const float candidate = squash(candidate_input + reset * candidate_product);
const float next_h = candidate + keep * (h - candidate);
{%- endset %}
{% set backward %}
const float dcandidate = dnext_h * (1.0f - keep) * (1.0f - candidate * candidate);
const float dkeep = dnext_h * (h - candidate) * keep * (1.0f - keep);
const float dreset = dcandidate * candidate_product * reset * (1.0f - reset);
{%- endset %}
{% set product_grads = ["dreset", "dkeep", "dcandidate * reset"] %}
{% set state_grads = {"h": "dnext_h * keep"} %}
{% include "ops/recurrent/gated/step.cl" %}
