"""Ten members on the toy mock, beside the published recipe as a plain torch loop.

python benchmarks/separation_speed.py [--large]

Adam loops are timed over 300 steps and scaled to 10,000. The large cube comes from our own
simulator.
"""

import argparse
import resource
import time

import torch
from separation_mocks import read_case
from torch import nn

from gammapy_nn import EnsembleSeparationEstimator
from gammapy_nn.fields.paper import BACKGROUND_IMAGE, N_STEPS, SOURCE_IMAGE, SPECTRUM
from gammapy_nn.simulation import toy_cube

TIMED_STEPS = 300


def network(widths):
    pairs = zip(widths, [*widths[1:], 1], strict=True)
    layers = [layer for pair in pairs for layer in (nn.Linear(*pair), nn.LeakyReLU())]
    return nn.Sequential(*layers[:-1], nn.ELU())


def plain_loop(counts, mask):
    """Seconds for `TIMED_STEPS` steps of one member."""
    data = torch.tensor(counts.data, dtype=torch.float32).flatten(1)
    hat = torch.tensor(~mask.data).flatten()
    xy = torch.cartesian_prod(*(torch.linspace(-1, 1, n) for n in mask.data.shape))
    energy = torch.linspace(-1, 1, len(data))[:, None]
    nets = nn.ModuleList(map(network, (SOURCE_IMAGE, SPECTRUM, BACKGROUND_IMAGE, SPECTRUM)))
    optimiser = torch.optim.Adam(nets.parameters(), 1e-3)
    start = time.perf_counter()
    for _ in range(TIMED_STEPS):
        source, shape, background, fall = (
            net(x)[:, 0] + 1 for net, x in zip(nets, 2 * [xy, energy], strict=True)
        )
        expected = torch.outer(shape / shape.sum(), source * hat)
        expected = expected + torch.outer(fall / fall.sum(), background)
        optimiser.zero_grad()
        nn.functional.poisson_nll_loss(expected, data, log_input=False).backward()
        optimiser.step()
    return time.perf_counter() - start


def timed(counts, mask, **settings):
    start = time.perf_counter()
    EnsembleSeparationEstimator(mask, **settings).run(counts)
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="also the 500 x 500 x 20 cube")
    mock = read_case("toy")
    data = mock.sample(), mock.central_mask()
    plain = 10 * min(plain_loop(*data) for _ in range(3)) * N_STEPS / TIMED_STEPS
    default = min(timed(*data) for _ in range(3))
    short, long = (timed(*data, recipe="paper", n_steps=n) for n in (20, 20 + TIMED_STEPS))
    paper = short + (long - short) * N_STEPS / TIMED_STEPS
    print(f"plain loop {plain:.0f} s on {torch.get_num_threads()} threads")
    print(f"default {default:.2f} s: {plain / default:.0f} times as fast")
    print(f"default with no mask {timed(data[0], None):.2f} s")
    print(f"recipe='paper' {paper:.0f} s: {plain / paper:.1f} times as fast", flush=True)
    if parser.parse_args().large:
        mock = toy_cube(npix=500)
        large = timed(mock.sample(), mock.central_mask())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"500 x 500 x 20: {large:.0f} s, {large / default:.0f} times the toy's; {peak:.1f} GB"
        )
