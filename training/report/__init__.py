"""Every method and analysis of the two papers, as one HTML page."""
