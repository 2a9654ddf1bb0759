"""Sphinx configuration."""

from gammapy_nn import __version__

project = "gammapy_nn"
author = "The gammapy_nn developers"
release = __version__

extensions = [
    "sphinx.ext.doctest",
    "sphinx.ext.mathjax",
    "sphinx_automodapi.automodapi",
    "sphinx_click",
    "numpydoc",
]
default_role = "py:obj"
exclude_patterns = ["_build"]
numpydoc_show_class_members = False
automodapi_inheritance_diagram = False
html_theme = "furo"
