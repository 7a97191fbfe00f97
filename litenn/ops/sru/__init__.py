"""The recurrence of the Simple Recurrent Unit (Lei et al. 2017)."""
