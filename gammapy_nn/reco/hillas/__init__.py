"""What follows from the Hillas parameters of an event's images: axes, geometry, scaled shape."""
