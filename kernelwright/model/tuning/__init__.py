"""Tuning a model as a whole: every option is timed in its place in the network.

run          the steps of a run, in order
context      what those steps share: the layers, the timer, the compiling workers and the clock
options      tunes the network's choices, such as its layout
rounds       tunes its layers' variants
layers       each distinct layer's kernel, trials and entry
sampler      picks the candidates to build next, among all layers
timer        times versions of the network side by side
worker       holds those versions, in a worker process
precisions   finds the fastest precision for each layer, within a tolerance
"""
