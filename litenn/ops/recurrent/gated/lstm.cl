{# One unit's step in each pass of an LSTM. step.cl says what surrounds it. #}
{% set gates = ["admit", "forget", "candidate", "reveal"] %}
{% set saved = gates + ["c"] %}
{% set forward %}
const float admit = sigmoid(admit_input + admit_product);
const float forget = sigmoid(forget_input + forget_product);
const float candidate = squash(candidate_input + candidate_product);
const float reveal = sigmoid(reveal_input + reveal_product);
const float next_c = forget * c + admit * candidate;
const float next_h = reveal * squash(next_c);
{%- endset %}
{% set backward %}
const float shown = squash(forget * c + admit * candidate);
const float dnext_c = dc + dnext_h * reveal * (1.0f - shown * shown);
const float dadmit = dnext_c * candidate * admit * (1.0f - admit);
const float dforget = dnext_c * c * forget * (1.0f - forget);
const float dcandidate = dnext_c * admit * (1.0f - candidate * candidate);
const float dreveal = dnext_h * shown * reveal * (1.0f - reveal);
{%- endset %}
{% set product_grads = ["dadmit", "dforget", "dcandidate", "dreveal"] %}
{% set state_grads = {"h": "0.0f", "c": "dnext_c * forget"} %}
{% include "ops/recurrent/gated/step.cl" %}
