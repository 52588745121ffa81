"""Turns solver models and simulations into faults that the interpreter has replayed."""
