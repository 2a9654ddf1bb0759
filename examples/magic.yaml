# The Crab nebula from two MAGIC runs (MAGIC collaboration, CC BY-NC-SA 4.0). They have no
# background IRF, and an ON region whose radius changes with energy.
general:
  outdir: magic-output
  models_file: models/log-parabola.yaml

observations:
  datastore: $GAMMAPY_DATA/magic/rad_max/data
  obs_ids: [5029747, 5029748]
  required_irf: [aeff, edisp, rad_max]

datasets:
  type: 1d
  stack: true
  on_region: {frame: icrs, lon: 83.633 deg, lat: 22.0145 deg}   # no radius: RAD_MAX gives it
  geom:
    wcs: {binsize: 0.04 deg, width: {width: 2 deg, height: 2 deg}}   # for "compare"
    axes:
      energy: {min: 0.1 TeV, max: 10 TeV, nbins: 10}
      energy_true: {min: 0.01 TeV, max: 100 TeV, nbins: 40}
  safe_mask:
    methods: [offset-max]
    parameters: {offset_max: 1.2 deg}
  background: {method: nn}

flux_points:
  energy: {min: 0.1 TeV, max: 10 TeV, nbins: 5}
  parameters: {selection_optional: [ul]}
