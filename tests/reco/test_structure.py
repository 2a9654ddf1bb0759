"""The five models stand on shared parts, and every public name is documented."""

import ast
import doctest
import importlib
import inspect
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import gammapy_nn
from gammapy_nn.reco.model import TASKS

ROOT = Path(gammapy_nn.__file__).parent.parent
PUBLIC = ["reco", "reco.io", *(f"reco.{task}" for task in TASKS), "dl3", "simulation.showers"]
#: Users get these from another call, whose example shows them.
RESULTS = {"Chunk", "Mismatch", "RunInfo"}


def imports_by_module():
    """What each module of reco and dl3 imports, also in functions and for type checking."""
    found = {}
    for path in [*ROOT.glob("gammapy_nn/reco/**/*.py"), *ROOT.glob("gammapy_nn/dl3/*.py")]:
        *package, stem = path.relative_to(ROOT).with_suffix("").parts
        names = found[".".join([*package, stem]).removesuffix(".__init__")] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), ".".join(package))
                names |= {base} if node.module else {f"{base}.{x.name}" for x in node.names}
    return found


def model_of(module):
    return next((task for task in TASKS if f"{module}.".startswith(f"gammapy_nn.reco.{task}.")), "")


def test_no_import_circle():
    TopologicalSorter(imports_by_module()).prepare()


def test_shared_parts_know_no_model_and_models_form_no_circle():
    uses = {model: set() for model in ("", *TASKS)}
    for module, names in imports_by_module().items():
        if module.startswith("gammapy_nn.reco"):
            uses[model_of(module)] |= set(map(model_of, names)) - {model_of(module)}
    assert not uses[""]
    TopologicalSorter(uses).prepare()


@pytest.mark.parametrize("package", PUBLIC)
def test_public_names_have_an_example(package):
    module = importlib.import_module(f"gammapy_nn.{package}")
    for name in set(module.__all__) - RESULTS:
        if callable(public := getattr(module, name)):
            text = inspect.getdoc(public)
            assert "Examples\n---" in text, name
            assert "Parameters\n---" in text or inspect.isclass(public), name
            session = doctest.DocTestParser().get_doctest(text, {}, name, None, None)
            assert doctest.DocTestRunner().run(session).failed == 0, name
