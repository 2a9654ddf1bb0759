"""One module for each subcommand, defining ``command``.

A module imports only click at its top, so that ``--help`` answers at once.
"""
