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
exclude_patterns = ["_build", "benchmarks/*", "papers/*"]
numpydoc_show_class_members = False
automodapi_inheritance_diagram = False
# Examples write their files into a folder that is removed afterwards.
doctest_global_setup = """
import os, tempfile
_home, _folder = os.getcwd(), tempfile.TemporaryDirectory()
os.chdir(_folder.name)
"""
doctest_global_cleanup = "os.chdir(_home); _folder.cleanup()"
html_theme = "furo"
