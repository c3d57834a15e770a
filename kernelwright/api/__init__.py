"""What `import kernelwright` offers: the Runtime, which makes plans and models, and the one-call functions."""
