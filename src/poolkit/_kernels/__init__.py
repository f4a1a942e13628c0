"""Reducers, which state the maths once, and schedules, which state each device's loops."""
