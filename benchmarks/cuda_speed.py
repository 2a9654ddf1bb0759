"""The separation on the CPU and on CUDA. The cubes come from our own simulator.

python benchmarks/cuda_speed.py

For the image networks, see ``images_networks.py --device cuda``.
"""

import torch
from separation_speed import timed

from gammapy_nn.simulation import toy_cube

CASES = [
    ("default", 50, {}),
    ("default", 500, {}),
    ("paper", 50, {"n_steps": 300}),
    ("paper", 200, {"n_steps": 300}),
]

if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()} against {torch.get_num_threads()} threads")
    small = toy_cube(npix=30)
    for recipe in ("default", "paper"):  # loads CUDA's libraries
        timed(small.sample(), small.central_mask(), recipe=recipe, n_steps=5, device="cuda")
    for recipe, npix, settings in CASES:
        mock = toy_cube(npix=npix)
        data = mock.sample(), mock.central_mask()
        cpu, cuda = (timed(*data, recipe=recipe, device=d, **settings) for d in ("cpu", "cuda"))
        print(f"{recipe:8}{npix:4} pixels a side: {cpu:.1f} s, {cuda:.1f} s, {cpu / cuda:.1f}x")
