# MSH 15-52 in 3D, from 20 runs of the H.E.S.S. DL3 DR1 (H.E.S.S. collaboration).
general:
  outdir: msh-15-52-output
  models_file: models/msh-15-52.yaml

observations:
  datastore: $GAMMAPY_DATA/hess-dl3-dr1
  obs_ids: [20136, 20137, 20151, 20282, 20283, 20301, 20302, 20303, 20322, 20323,
            20324, 20325, 20343, 20344, 20345, 20346, 20365, 20366, 20367, 20368]

datasets:
  type: 3d
  stack: true
  on_region: {frame: icrs, lon: 228.529 deg, lat: -59.157 deg, radius: 0.3 deg}
  containment_correction: false
  geom:
    wcs:
      skydir: {frame: icrs, lon: 228.529 deg, lat: -59.157 deg}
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
  energy: {min: 0.316228 TeV, max: 31.6228 TeV, nbins: 8}
  parameters: {selection_optional: [ul]}

compare:
  exclusion: regions/msh-15-52.reg
