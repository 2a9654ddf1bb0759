"""A check that every task's tests share."""

import importlib
from fnmatch import fnmatch

from gammapy_nn.utils.config import read_yaml, validate


def assert_declared(folder, names):
    """The task in ``train.yaml`` knew each of the report's file ``names`` before it trained."""
    data = read_yaml(folder / "train.yaml")
    task = importlib.import_module(f"gammapy_nn.reco.{data['task']}.task")
    patterns = validate(task.Config, data, source=folder / "train.yaml").report_patterns()
    assert names
    assert [name for name in names if not any(fnmatch(name, x) for x in patterns)] == []
