"""Labelled images: CIFAR's own files, `.npz` arrays, and folders of class folders."""
