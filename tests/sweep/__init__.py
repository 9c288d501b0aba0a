"""Calls everything in davy with spoiled arguments, and reports crashes, hangs and internal errors.

`targets` lists what can be called, `drawing` turns a seed and a number into a call, `trial` makes it and
judges the outcome, and `workers` does that in processes which may die.
"""
