"""Collisions of nucleons and pions with air, by Hillas's splitting algorithm, and pion decay."""

import math

import numpy as np

from . import particles as p
from .compiled import compiled
from .particles import Place, Vector, push, turn

PION_DECAY_LENGTH = 7.80  # m
NEUTRAL_PION_MASS = 134.98
MEAN_TRANSVERSE_MOMENTUM = 360.0  # MeV
#: Energy that each collision leaves in the fragments of the air nucleus, in MeV.
FRAGMENT_ENERGY = 1000.0


@compiled
def interaction_length(kind: int, energy: float) -> float:
    """The mean free path in g/cm², which shortens as the cross section grows with energy."""
    decades = math.log10(max(energy / 1e5, 1.0))
    length = 88.0 / (1.0 + 0.06 * decades + 0.02 * decades**2)
    return 1.3 * length if kind == p.PION else length


@compiled
def _kick(rng: np.random.Generator, u: Vector, momentum: float) -> Vector:
    """``u`` after a transverse momentum drawn from pt exp(-2 pt / mean)."""
    kick = rng.standard_exponential() + rng.standard_exponential()
    ratio = 0.5 * MEAN_TRANSVERSE_MOMENTUM * kick / momentum
    return turn(u, 1.0 / math.sqrt(1.0 + ratio * ratio), 2.0 * math.pi * rng.random())


@compiled
def _make_pion(
    rng: np.random.Generator, stack: np.ndarray, n: int, energy: float, place: Place, u: Vector
) -> int:
    """Push a pion of random charge. A neutral one decays at once into two photons."""
    if energy <= p.PION_MASS:
        return n
    u = _kick(rng, u, energy)
    charge = math.floor(3.0 * rng.random()) - 1.0
    if charge != 0.0:
        return push(stack, n, p.PION, charge, energy, 1.0, place, u)
    beta = math.sqrt(1.0 - (NEUTRAL_PION_MASS / energy) ** 2)
    cosine, azimuth = 2.0 * rng.random() - 1.0, 2.0 * math.pi * rng.random()
    for _ in range(2):
        boost = 1.0 + beta * cosine
        photon = turn(u, (cosine + beta) / boost, azimuth)
        n = push(stack, n, p.PHOTON, 0.0, 0.5 * energy * boost, 1.0, place, photon)
        cosine, azimuth = -cosine, azimuth + math.pi
    return n


@compiled
def collide(
    rng: np.random.Generator,
    stack: np.ndarray,
    n: int,
    kind: int,
    energy: float,
    place: Place,
    u: Vector,
) -> int:
    """Push the products of a collision.

    A leading particle keeps a uniform share of the energy. The rest is split at random into
    four, and from each part pions take uniform shares until it is spent.
    """
    rest_mass = p.NUCLEON_MASS if kind == p.NUCLEON else 0.0
    energy -= rest_mass + FRAGMENT_ENERGY
    if energy <= 0.0:
        return n
    leading = energy * rng.random()
    if kind == p.NUCLEON:
        v = _kick(rng, u, math.sqrt(leading * (leading + 2.0 * rest_mass)) + 1.0)
        n = push(stack, n, p.NUCLEON, 0.0, leading + rest_mass, 1.0, place, v)
    else:
        n = _make_pion(rng, stack, n, leading, place, u)

    half = rng.random()
    for _ in range(2):
        quarter = rng.random()
        for _ in range(2):
            part = (energy - leading) * half * quarter
            while part > p.PION_MASS:
                taken = p.PION_MASS + (part - p.PION_MASS) * rng.random()
                n = _make_pion(rng, stack, n, taken, place, u)
                part -= taken
            quarter = 1.0 - quarter
        half = 1.0 - half
    return n


@compiled
def decay_pion(
    rng: np.random.Generator,
    stack: np.ndarray,
    n: int,
    charge: float,
    energy: float,
    place: Place,
    u: Vector,
) -> int:
    """Push the muon of a charged pion's decay."""
    rest_energy = (p.PION_MASS**2 + p.MUON_MASS**2) / (2.0 * p.PION_MASS)
    rest_momentum = p.PION_MASS - rest_energy
    gamma = energy / p.PION_MASS
    boost = math.sqrt(gamma * gamma - 1.0)
    cosine = 2.0 * rng.random() - 1.0
    along = gamma * rest_momentum * cosine + boost * rest_energy
    across = rest_momentum * math.sqrt(1.0 - cosine * cosine)
    v = turn(u, along / math.hypot(along, across), 2.0 * math.pi * rng.random())
    muon_energy = gamma * rest_energy + boost * rest_momentum * cosine
    return push(stack, n, p.MUON, charge, muon_energy, 1.0, place, v)
