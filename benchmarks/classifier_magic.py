"""The classifiers on the UCI MAGIC set (R. Bock 2004, doi:10.24432/C52C8B), beside their peers.

Five folds by row number modulo 5. About two minutes of one core.
"""

import numpy as np
from astropy.table import Table
from cta_files import events_folder
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier

from gammapy_nn.reco import GammaHadronClassifier
from gammapy_nn.reco.classifier import ROC

NAMES = "fLength fWidth fSize fConc fConc1 fAsym fM3Long fM3Trans fAlpha fDist".split()  # noqa: SIM905


def ours(method):
    def scores(train, test):
        is_gamma = train["class"] == "g"
        model = GammaHadronClassifier(NAMES, method).fit(train[is_gamma], train[~is_gamma])
        return model.predict(test)["gh_score"]

    return scores


def peer(model):
    def scores(train, test):
        model.fit(train[NAMES].to_pandas(), train["class"] == "g")
        return model.predict_proba(test[NAMES].to_pandas())[:, 1]

    return scores


def figures(score, is_gamma):
    roc = ROC(score[is_gamma], score[~is_gamma])
    return roc.auc, roc.at_hadron_efficiency(0.01)["gamma_efficiency"][0]


def main():
    path = events_folder() / "magic04-uci" / "magic04.data"
    events = Table.read(path, format="ascii.no_header", delimiter=",", names=[*NAMES, "class"])
    fold, is_gamma = np.arange(len(events)) % 5, np.asarray(events["class"] == "g")
    methods = {
        "scikit-learn forest": peer(RandomForestClassifier(200, random_state=0)),
        "LightGBM": peer(
            LGBMClassifier(n_estimators=600, learning_rate=0.03, num_leaves=63, verbose=-1)
        ),
        **{method: ours(method) for method in ("bdt", "mlp", "blend")},
    }
    print("AUC / gamma efficiency at 1% hadrons")
    for name, scores in methods.items():
        score = np.empty(len(events))
        for k in range(5):
            score[fold == k] = scores(events[fold != k], events[fold == k])
        each = [figures(score[fold == k], is_gamma[fold == k]) for k in range(5)]
        print(
            "{:20} mean of folds {:.4f} / {:.3f}, pooled {:.4f} / {:.3f}".format(
                name, *np.mean(each, axis=0), *figures(score, is_gamma)
            ),
            flush=True,
        )


if __name__ == "__main__":
    main()
