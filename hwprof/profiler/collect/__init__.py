"""`collect`: samples graphs, times them on a device, and stores the rows."""
