"""`collect`: samples graphs, times them on a device, and stores the rows.

`loop` keeps the budget and stores what a supplier times. The usual supplier is `pool`, which gets its graphs from
`sampling`.
"""
