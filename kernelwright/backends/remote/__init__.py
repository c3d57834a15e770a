"""Devices of a board: another machine, reached through ssh or adb, that needs only a shell.

A small C program, the runner, is copied there for each connection. The devices of this package are its proxies.
"""
