"""Small helpers shared by every package: seeds, devices, threads and safe writes."""
