"""gammapy's objects as arrays and back: geometry, masks, pointing, IRFs, stacking."""
