"""The keeper, which is the program that runs inside a sandbox.

It is started for every trial, so these modules import only each other and the quickest parts of the standard library.
"""
