"""The numerical engine: small networks over coordinates, fitted to Poisson counts.

Tensors go in and out. A cube has the shape (energies, pixels), where a plane is an energy bin,
and positions are flat coordinates in units of one pixel.
"""
