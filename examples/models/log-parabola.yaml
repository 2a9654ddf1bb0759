components:
  - name: crab
    type: SkyModel
    spectral:
      type: LogParabolaSpectralModel
      parameters:
        - {name: amplitude, value: 4.0e-11, unit: cm-2 s-1 TeV-1}
        - {name: reference, value: 1.0, unit: TeV}
        - {name: alpha, value: 2.5}
        - {name: beta, value: 0.1}
