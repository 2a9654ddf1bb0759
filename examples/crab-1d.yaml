# The spectrum and light curve of the Crab nebula, from four runs of the H.E.S.S. DL3 DR1
# (H.E.S.S. collaboration). The runs are fitted jointly.
general:
  outdir: crab-1d-output
  models_file: models/power-law.yaml

observations:
  datastore: $GAMMAPY_DATA/hess-dl3-dr1
  obs_ids: [23523, 23526, 23559, 23592]

datasets:
  type: 1d
  stack: false
  on_region: {frame: icrs, lon: 83.633 deg, lat: 22.0145 deg, radius: 0.11 deg}
  containment_correction: true
  geom:
    wcs: {binsize: 0.04 deg, width: {width: 4 deg, height: 4 deg}}   # for "compare"
    axes:
      energy: {min: 0.316228 TeV, max: 31.6228 TeV, nbins: 16}
      energy_true: {min: 0.1 TeV, max: 100 TeV, nbins: 36}
  safe_mask:
    methods: [aeff-default, offset-max]
    parameters: {offset_max: 2 deg}
  background: {method: nn}

flux_points:
  energy: {min: 1 TeV, max: 31.6228 TeV, nbins: 6}
  parameters: {selection_optional: [ul]}

light_curve:
  energy_edges: {min: 1 TeV, max: 10 TeV, nbins: 1}
  parameters: {selection_optional: [ul]}

compare:
  exclusion: regions/crab.reg
