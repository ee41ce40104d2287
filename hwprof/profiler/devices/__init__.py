"""The kinds of device, their registry, and the worker process that runs each.

`base.DeviceKind` has a method for everything in which devices differ, and `registry` is the only module that imports
the built-in ones.
"""
