"""The ``gammapy-nn`` command: parse, call, print."""
