"""Layers: objects that hold weights and apply ops."""
