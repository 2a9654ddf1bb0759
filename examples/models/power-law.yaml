components:
  - name: crab
    type: SkyModel
    spectral:
      type: PowerLawSpectralModel
      parameters:
        - {name: index, value: 2.5}
        - {name: amplitude, value: 2.0e-11, unit: cm-2 s-1 TeV-1}
        - {name: reference, value: 1.45, unit: TeV}
