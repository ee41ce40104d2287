"""The stereo networks of FastStereoNet, as text and as graphs."""
