"""Ops that go by indices on the device."""
