"""Turns a graph of ops into launches: lowering, fusion, kernel text, and a plan for memory."""
