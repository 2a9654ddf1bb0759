"""Are the estimator's errors and p-values honest? All cubes come from our own simulator.

python benchmarks/separation_honesty.py [--draws 200] [--npix 40] [coverage] [empty] [power]
"""

import argparse

import numpy as np

from gammapy_nn import EnsembleSeparationEstimator
from gammapy_nn.simulation.cubes import SHAPES, shape_cube


def draws(n, sigma, seed, npix, n_members=10):
    """Each shape in turn, on flat and falling acceptance, with no mask and no template."""
    for i in range(n):
        rng = np.random.default_rng([seed, i])
        shape = SHAPES[i % 4]
        mock = shape_cube(shape, sigma(rng), falling=bool(i // 4 % 2), npix=npix, random_state=rng)
        estimator = EnsembleSeparationEstimator(n_members=n_members)
        yield shape, mock, estimator.run(mock.sample(rng))


def coverage(n, seed, npix):
    pulls, stray = {shape: [] for shape in SHAPES}, 0
    for shape, mock, result in draws(n, lambda rng: 8 * 12.5 ** rng.uniform(), seed, npix):
        truth = mock.source.data.sum()
        pulls[shape].append((result.source_counts - truth) / result.source_counts_err)
        ratio = result.members["source_counts"] / truth
        stray += result.accepted * int(
            (((ratio < 0.2) | (ratio > 5)) & (result.members["weight"] > 0.01)).sum()
        )
    pulls["all"] = np.concatenate(list(pulls.values()))
    for shape, values in pulls.items():
        one, two = (np.mean(np.abs(values) < k) for k in (1, 2))
        print(f"{shape:6} 1 sigma {one:.1%}  2 sigma {two:.1%}  mean pull {np.mean(values):+.2f}")
    print(f"members that collapsed or swapped and carry weight: {stray}")


def accepted(label, n, sigma, seed, npix):
    # The p-value comes from the search, before the members are trained.
    share = np.mean([result.accepted for _, _, result in draws(n, lambda _: sigma, seed, npix, 1)])
    print(f"accepted, {label}: {share:.1%} of {n}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["coverage", "empty", "power"])
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--npix", type=int, default=40, help="pixels along a side")
    args = parser.parse_args()
    if "coverage" in args.parts:
        coverage(args.draws, args.seed, args.npix)
    if "empty" in args.parts:
        accepted("no source", args.draws, 0, args.seed + 1, args.npix)
    if "power" in args.parts:
        accepted("8 sigma", args.draws, 8, args.seed + 2, args.npix)
