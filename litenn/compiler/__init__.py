"""Turns a graph of ops into launches: fusion, kernel text, and a plan for memory."""
