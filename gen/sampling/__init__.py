"""Interpolation with any filter: at evenly spaced positions along one axis, or at the coordinates in a grid."""
