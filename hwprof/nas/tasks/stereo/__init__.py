"""The stereo task, after FastStereoNet: Siamese networks that match the pixels of a left and a right view."""
