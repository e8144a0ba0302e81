"""Quicker steps for some of Gymnasium's tasks, which give the very same numbers.

Much of their own step is NumPy calls on a few numbers each. The formulas and constants are those of the tasks' current
versions with their default arguments, and Gymnasium gives a task a new version if they change.
"""
