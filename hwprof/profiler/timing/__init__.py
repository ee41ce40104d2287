"""Times models while nothing else disturbs the device. `timer` explains how."""
