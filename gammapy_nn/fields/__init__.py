"""The numerical engine: the model of ``docs/model.rst``, fitted to Poisson counts.

Tensors go in and out. A cube has the shape (energies, pixels), and positions are flat coordinates
in units of one pixel.
"""
