# The Crab nebula in 3D, from four runs of the H.E.S.S. DL3 DR1 (H.E.S.S. collaboration).
general:
  outdir: crab-3d-output
  models_file: models/crab.yaml

observations:
  datastore: $GAMMAPY_DATA/hess-dl3-dr1
  obs_ids: [23523, 23526, 23559, 23592]

datasets:
  type: 3d
  stack: true
  on_region: {frame: icrs, lon: 83.633 deg, lat: 22.0145 deg, radius: 0.11 deg}
  geom:
    wcs:
      skydir: {frame: icrs, lon: 83.633 deg, lat: 22.0145 deg}
      binsize: 0.04 deg
      width: {width: 4 deg, height: 4 deg}
    selection: {offset_max: 2 deg}
    axes:
      energy: {min: 0.316228 TeV, max: 31.6228 TeV, nbins: 8}
      energy_true: {min: 0.1 TeV, max: 100 TeV, nbins: 24}
  safe_mask:
    methods: [aeff-default, offset-max]
    parameters: {offset_max: 2 deg}
  background: {method: nn}

flux_points:
  energy: {min: 1 TeV, max: 31.6228 TeV, nbins: 6}
  parameters: {selection_optional: [ul]}

separation: {}

compare:
  exclusion: regions/crab.reg
