components:
  - name: msh-15-52
    type: SkyModel
    spectral:
      type: PowerLawSpectralModel
      parameters:
        - {name: index, value: 2.5}
        - {name: amplitude, value: 3.0e-12, unit: cm-2 s-1 TeV-1}
        - {name: reference, value: 1.4, unit: TeV}
    spatial:
      type: GaussianSpatialModel
      frame: icrs
      parameters:
        - {name: lon_0, value: 228.529, unit: deg}
        - {name: lat_0, value: -59.157, unit: deg}
        - {name: sigma, value: 0.08, unit: deg, min: 0.01, max: 0.5}
        - {name: e, value: 0, frozen: true}
        - {name: phi, value: 0, unit: deg, frozen: true}
