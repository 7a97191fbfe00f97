{# With grouped heads, the owner of some keys takes the caller's lines through each query head that shares them. #}
{% macro each_query_head() %}
{% if sums_heads %}
for (int query_head = batch * SHARING_HEADS; query_head < (batch + 1) * SHARING_HEADS; query_head++) {
    {{ caller() | trim | indent }}
}
{% else %}
{{ caller() | trim }}
{% endif %}
{% endmacro %}
