# The UB paper's Table 3: single policies beside a population's mean. It needs GPUs.
grids:
  single:
    include: [parts/locomotion.yaml, parts/ensembles.yaml]
    set: {trainer.val_check_interval: 100000}
    axes:
      method:
        EDAC: {model: EDAC}
        CQL: {model: CQL}
        IQL: {model: IQL}
        UB: {model: UB}
        UB-lambda0: {model: UB, model.uniqueness_weight: 0.0}
        OffsetClones: {model: OffsetClones}
      seed: [0, 1, 2, 3, 4]
    rules: # CORL's settings for Hopper.
      - where: {data: hopper-medium-expert, method: IQL}
        set: {model.expectile: 0.5, model.inverse_temperature: 6.0}
      - where: {data: [hopper-medium, hopper-medium-replay], method: IQL}
        set: {model.tau: 0.001}
