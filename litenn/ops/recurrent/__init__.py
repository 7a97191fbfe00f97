"""The recurrences of LSTM, GRU and SRU."""
