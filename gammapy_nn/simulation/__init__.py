"""Mock cubes, observations and air showers."""
