"""From a problem to source code: targets, algorithms, their variants and the renderer. Touches no device."""
