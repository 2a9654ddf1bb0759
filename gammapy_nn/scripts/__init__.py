"""The ``gammapy-nn`` command, which parses, calls and prints, and its demos."""
