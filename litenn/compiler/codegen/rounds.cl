{% if not groups %}
{% for round in rounds %}
for (int group = 0; group < {{ round.groups }}; group++) {
    {{ round.calls | indent }}
}
{% endfor %}
{% else %}
{{ room }}
// Each round's work is dealt out among the work-groups. They count their shares as done, and wait for that count.
// If a wait runs out, the last work-group to leave goes through the loop again, and does the rest alone.
__local int told;
int first = get_group_id(0), step = {{ groups }}, stopped_at = -1;
do {
    int shares = 0;  // of the rounds so far
{% for round in rounds %}

    if (first < {{ round.groups }} && {{ "stopped_at < 0" if loop.first else "may_start(shares, stopped_at, counters, &told)" }}) {
        for (int group = first; group < {{ round.groups }}; group += step) {
            {{ round.calls | indent(12) }}
            barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        }
{% if not loop.last %}
        count_share(counters);
{% endif %}
    }
{% if not loop.last %}
    shares += min({{ round.groups }}, {{ groups }});
{% endif %}
{% endfor %}

    stopped_at = leave({{ groups }}, stopped_at, counters, &told);
    first = 0, step = 1;
} while (stopped_at >= 0);
{% endif %}
