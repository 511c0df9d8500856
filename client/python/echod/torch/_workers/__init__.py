"""Runs users' own code in worker processes of the trainer, by the daemon's plan.

A feeder turns the plan's steps into rows of samples. The pipeline makes tasks of them, the pool
brings those to the workers, and the results come back through the daemon's shared memory.
"""
