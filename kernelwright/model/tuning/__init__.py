"""Tuning a model as a whole: every option is timed in its place in the network.

run, session        the course of a run, and what its parts share
options, rounds     the tuning of the network's choices, and of its layers' variants
layers, advisor     each distinct layer's state, and the choice of the candidates to build next
bench, service      networks that are timed side by side, and the worker that holds them
precisions          the fastest precision for each layer, within a tolerance
"""
