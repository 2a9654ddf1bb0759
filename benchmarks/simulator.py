"""The shower simulator against CORSIKA, and its speed.

    python benchmarks/simulator.py EVENTS_FOLDER [--types LST MST] [--plot FILE]
    python benchmarks/simulator.py --speed

EVENTS_FOLDER holds the public files ``cta-prod3-dl1`` and ``simtel``.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import tables
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict

from gammapy_nn.simulation.showers import (
    ARRAYS,
    Primaries,
    TelescopeArray,
    simulate_tanks,
    simulate_telescopes,
)

SIZE_EDGES = [60, 120, 300, 1000, 10_000]
FEATURES = ["hillas_intensity", "hillas_width", "hillas_length", "concentration_cog"]
CTA_FILES = {"gamma": "cta_gammas_diffuse.dl1.h5", "proton": "cta_protons.dl1.h5"}
# Telescope ids, focal length, mirror area, pixel size and night sky of CTA's two types.
CTA_TYPES = {
    "LST": (range(1, 5), 28.0, 386.7, 0.102, 2.5),
    "MST": (range(5, 20), 16.0, 103.8, 0.179, 2.0),
}
N_SHOWERS = {"LST": 20_000, "MST": 8_000}


def read_parameters(path, tel_ids=None, focal_length=None):
    """Parameters of the cleaned images in a DL1 file, with width and length in degrees."""
    with tables.open_file(path) as file:
        frame = pd.concat(
            pd.DataFrame(table[:]) for table in file.root.dl1.event.telescope.parameters
        )
    if tel_ids:
        frame = frame[frame.tel_id.isin(tel_ids)].copy()
    if focal_length:
        frame[["hillas_width", "hillas_length"]] *= np.degrees(1 / focal_length)
    return frame.dropna(subset=FEATURES)


def simulate_like_cta(folder, work, particle, kind):
    """The CORSIKA images of one telescope type, and ours for the same layout and spectrum."""
    tel_ids, focal_length, mirror_area, pixel_size, night_sky = CTA_TYPES[kind]
    path = folder / "cta-prod3-dl1" / CTA_FILES[particle]
    with tables.open_file(path) as file:
        layout = file.root.configuration.instrument.subarray.layout[:]
        run = file.root.configuration.simulation.run[0]
    array = TelescopeArray(
        name=kind,
        site=replace(ARRAYS["magic"].site, altitude=2200.0),
        positions=tuple((x, y) for i, x, y in layout[["tel_id", "pos_x", "pos_y"]] if i in tel_ids),
        mirror_area=mirror_area,
        focal_length=focal_length,
        n_pixels=1855,
        pixel_size=pixel_size,
        pixel_rotation=0.0,
        blur=0.025,
        efficiency=0.2,
        night_sky=night_sky,
        trigger_threshold=8.0,
        cleaning=(10.0, 5.0, 2),
    )
    # The files' spectrum, cut to the energies, cone and impacts that can give these images.
    primaries = Primaries(
        particle,
        energy_min={"gamma": "15 GeV", "proton": "40 GeV"}[particle],
        energy_max=f"{run['energy_range_max']} TeV",
        index=-run["spectral_index"],
        view_cone={"LST": "5 deg", "MST": "7 deg"}[kind],
        max_impact={"LST": "700 m", "MST": "1000 m"}[kind],
        reuse=10,
    )
    ours = work / f"{particle}_{kind}.h5"
    simulate_telescopes(ours, primaries, N_SHOWERS[kind], array, images=False)
    return read_parameters(path, tel_ids, focal_length), read_parameters(ours)


def medians(frame):
    bins = frame.groupby(pd.cut(frame.hillas_intensity, SIZE_EDGES), observed=False)
    return bins[["hillas_width", "hillas_length"]].median().assign(n=bins.size())


def separation(gammas, protons, n=None):
    """AUC of a forest on single images, five folds by shower, with size spectra made equal."""
    samples = [frame.sample(frac=1, random_state=0)[:n] for frame in (gammas, protons)]
    frame = pd.concat(samples, keys=[1, 0], names=["label"]).reset_index()
    size_bin = pd.qcut(frame.hillas_intensity, 10, labels=False)
    weight = 1 / frame.groupby(["label", size_bin]).label.transform("size")
    score = cross_val_predict(
        RandomForestClassifier(100, min_samples_leaf=10, random_state=0),
        frame[FEATURES],
        frame.label,
        groups=frame.event_id // 100 * 2 + frame.label,
        cv=GroupKFold(5),
        method="predict_proba",
    )[:, 1]
    bright = frame.hillas_intensity > 300
    return [
        roc_auc_score(frame.label[rows], score[rows], sample_weight=weight[rows])
        for rows in (slice(None), bright)
    ]


def compare_with_cta(folder, work, kinds, plot):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(2, 2, figsize=(9, 7), layout="constrained", sharex=True)
    centres = np.sqrt(np.multiply(SIZE_EDGES[1:], SIZE_EDGES[:-1]))
    for kind, row in zip(kinds, axes, strict=False):
        samples = {p: simulate_like_cta(folder, work, p, kind) for p in CTA_FILES}
        for (particle, pair), colour in zip(samples.items(), ("C0", "C1"), strict=True):
            corsika, ours = map(medians, pair)
            table = pd.concat({"CORSIKA": corsika, "ours": ours}, axis=1)
            for name, ax in zip(("width", "length"), row, strict=True):
                column = f"hillas_{name}"
                table["ratio", name] = ours[column] / corsika[column]
                ax.semilogx(centres, corsika[column], "o", c=colour, label=f"{particle}, CORSIKA")
                ax.plot(centres, ours[column], c=colour, label=f"{particle}, ours")
                ax.set(xlabel="Size (p.e.)", ylabel=f"{kind}: median {name} (deg)")
            print(f"\n{kind} {particle}\n{table.round(3).to_string()}")
        (corsika_g, our_g), (corsika_p, our_p) = samples.values()
        corsika = separation(corsika_g, corsika_p)
        ours = separation(our_g, our_p, n=len(corsika_p))
        print(f"\n{kind} AUC, all and above 300 p.e.: CORSIKA {np.round(corsika, 3)}, ", end="")
        print(f"ours {np.round(ours, 3)}")
    if plot:
        axes[0, 0].legend()
        figure.savefig(plot)


def compare_light_yield(folder, work):
    """Photoelectrons against impact, for vertical 1 TeV gammas in a H.E.S.S. telescope."""
    line = tuple((-x, 0.0) for x in (*range(0, 201, 25), 250))
    array = replace(ARRAYS["hess"], positions=line)
    primaries = Primaries(
        "gamma", "1 TeV", "1 TeV", zenith="0 deg", view_cone="1.5 deg", max_impact="0 m", reuse=1
    )
    simulate_telescopes(work / "line.h5", primaries, 200, array, images=False)
    corsika = folder / "simtel" / "gamma_HESS_example.derived.dl1.h5"
    table = pd.DataFrame(index=pd.Index([-x for x, _ in line], name="impact"))
    for name, path in {"CORSIKA": corsika, "ours": work / "line.h5"}.items():
        with tables.open_file(path) as file:
            images = file.root.simulation.event.telescope.images
            table[name] = [np.median(telescope.col("true_image_sum")) for telescope in images]
    table["ratio"] = table["ours"] / table["CORSIKA"]
    print(f"\nVertical 1 TeV gammas, H.E.S.S. telescope\n{table.round(3).to_string()}")


def speed(work):
    """Triggered events for each second of one core, writing included and compiling left out."""
    cases = {
        "hess gammas": Primaries(),
        "hess protons": Primaries("proton", "200 GeV", "100 TeV", view_cone="3 deg"),
        "magic gammas": Primaries(offset="0.4 deg", max_impact="350 m"),
        "tanks gammas": Primaries("gamma", "300 GeV", "100 TeV", max_impact="250 m"),
        "tanks nuclei": Primaries("cosmic-rays", "1 TeV", "300 TeV", max_impact="250 m"),
    }
    for name, primaries in cases.items():
        array = name.split()[0]
        for n_showers in (2, 300 if array == "tanks" else 2000):
            start = time.process_time()
            if array == "tanks":
                n = len(simulate_tanks(primaries, n_showers).events)
            else:
                path = work / "speed.h5"
                n = simulate_telescopes(path, primaries, n_showers, array, overwrite=True)
        rate = n / (time.process_time() - start)
        print(f"{name}: {rate:.0f} triggered events a second, {rate / 50:.1f} times 50")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--types", nargs="+", choices=CTA_TYPES, default=list(CTA_TYPES))
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--speed", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        if args.speed:
            speed(Path(work))
        elif args.folder:
            compare_light_yield(args.folder, Path(work))
            compare_with_cta(args.folder, Path(work), args.types, args.plot)
        else:
            parser.error("give the folder of public files, or --speed")


if __name__ == "__main__":
    main()
