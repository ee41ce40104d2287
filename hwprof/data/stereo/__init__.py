"""Stereo pairs with ground truth: KITTI, Middlebury and plain folders."""
