"""The operators between a network's convolutions: formulas, joins, padding, copies and averages."""
