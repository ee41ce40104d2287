"""The HTML report: its sections, and the page that holds them."""
