"""Uses real inputs, and no gradients, to choose the channels to cut and to make up for them."""
